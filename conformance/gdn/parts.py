"""Each operation with its equation."""

from seqconform import Part, also_as
from seqconform.spec.gdn import equations, operations
from seqconform.spec.gdn.rearranged import CHUNKED

SCAN = Part(operations.SCAN, also_as(equations.scan, *CHUNKED))
PACKED = Part(
    operations.PACKED_SCAN, also_as(equations.packed_scan, *map(equations.packed, CHUNKED))
)
PARTS = {each.operation: each for each in (SCAN, PACKED)}
