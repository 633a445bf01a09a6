"""The scans that servers call, and what real models ask of the two plain ones."""

from seqconform.conformance.gdn.parts import SCANS
from seqconform.conformance.gdn.served_checks import checks_of, checks_of_every_scan
from seqconform.spec.gdn.operations import SERVED_SCANS

CHECKS = {
    (operation.name, name): each
    for operation, scan in SCANS.items()
    for name, each in (checks_of if operation in SERVED_SCANS else checks_of_every_scan)(
        scan
    ).items()
}
