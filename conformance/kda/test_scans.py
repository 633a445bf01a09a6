"""Each scan with its equation and its checks."""

from seqconform.conformance.gdn.scans import Scan
from seqconform.conformance.gdn.served_checks import checks_of
from seqconform.spec.kda.operations import OPERATIONS

SCANS = [Scan(operation) for operation in OPERATIONS]
PARTS = {scan.prefix: scan.part for scan in SCANS}
CHECKS = {(scan.prefix, name): each for scan in SCANS for name, each in checks_of(scan).items()}
