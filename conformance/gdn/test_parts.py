"""What any kernel owes: production sizes, views, gradients, and no effect but its results."""

from seqconform import usual_checks
from seqconform.conformance.gdn.ladders import DEEP, GRADIENTS, SIZES, Sizes, in_rows_of, ladder
from seqconform.conformance.gdn.part_cases import packed_cases, scan_cases
from seqconform.conformance.gdn.parts import PACKED, SCAN

test_scan = usual_checks(
    "gdn.scan", SCAN, scan_cases, ladder("B", SIZES, DEEP), in_rows_of("B", GRADIENTS)
)

_MANY: list[Sizes] = [
    {"rows": 1100, "T": 2300, "H": 1, "lengths": "one long"},
    {"rows": 33, "T": 2100, "H": 1, "lengths": "at edges"},
    {"rows": 3, "T": 8200, "H": 1, "group": 1},
]
test_packed = usual_checks(
    "gdn.packed-scan",
    PACKED,
    packed_cases,
    ladder("N", [*SIZES, *_MANY], [*DEEP, {"rows": 3, "T": 70_000, "H": 1, "group": 1}]),
    in_rows_of("N", [*GRADIENTS, _MANY[1]]),
)
