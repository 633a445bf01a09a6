"""Each operation with its equation."""

from seqconform import Part, also_as
from spec.gdn import equations, operations
from spec.gdn.rearranged import in_chunks

SCAN = Part(operations.SCAN, also_as(equations.scan, in_chunks))
PACKED = Part(operations.PACKED_SCAN, also_as(equations.packed_scan, equations.packed(in_chunks)))
PARTS = {each.operation: each for each in (SCAN, PACKED)}
