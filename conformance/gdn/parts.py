"""Each scan with its equation."""

from seqconform.conformance.gdn.scans import Scan
from seqconform.spec.gdn import operations

SCANS = {operation: Scan(operation) for operation in operations.SCANS}
PARTS = {operation: scan.part for operation, scan in SCANS.items()}
SCAN, PACKED = PARTS[operations.SCAN], PARTS[operations.PACKED_SCAN]
