"""The sizes that every seed reaches: those of production, and just past powers of two.

A kernel picks its path by several sizes at once, so most of them come both with one token and with
a few chunks. "rows" is B in a scan, and N in a pack.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from seqconform import Ladder
from seqconform.conformance.gdn.gate_cases import STEEPEST_DECAYS, STRONG_DECAYS
from seqconform.conformance.gdn.part_cases import LAYOUTS, packed_cases, scan_cases

Sizes: TypeAlias = dict[str, Any]

HEAD_SIZES = (16, 32, 48, 64, 80, 96, 112, 128, 160, 192, 224, 256)
_ROWS: dict[str, Sizes] = {"B": {"B": 2, "T": 70}, "N": {"N": 3, "T": 170, "lengths": "unequal"}}
_BASE: Sizes = {"H": 2, "group": 2, "K": 8, "V": 6}
_BASE |= {"keys": "random", "beta": "inside", "decay": "slow", "state": "given"}
_ONE: Sizes = {"rows": 1, "H": 1, "group": 1}
STEP: Sizes = {"T": 1, "lengths": "single tokens"}
_SHIPPED_WIDTHS = ((64, 64), (128, 128), (256, 256), (64, 128), (96, 192), (128, 256), (256, 128))
_WIDTHS = [{"K": keys, "V": values, "H": 1} for keys, values in _SHIPPED_WIDTHS]
_HEADS = [
    {"H": heads, "group": group}
    for heads, group in ((1, 16), (2, 5), (2, 6), (2, 8), (4, 2), (8, 4), (16, 2), (16, 3), (16, 4))
]
_MODEL: Sizes = {"rows": 1, "H": 16, "group": 2, "K": 128, "V": 128}  # a layer of Qwen3-Next
_BUSY: Sizes = {"repeated": True, "rows": 16, "H": 4, "T": 130}
_LASTING: Sizes = {**_ONE, "decay": "faint", "beta": "faint"}
_HARSH: Sizes = {"decay": "by head", "beta": "up to two"}


def _each(name: str, values: Iterable[Any], /, **beside: Any) -> list[Sizes]:
    return [{**beside, name: value} for value in values]


def stepping_too(cases: Sequence[Sizes]) -> list[Sizes]:
    return [*cases, *({**case, **STEP} for case in cases)]


_FROM_ZEROS: Sizes = {"group": 1, "state": "zeros"}
# Where two axes are equally long, code that guesses a layout from a shape goes wrong.
_SQUARE = [{**_FROM_ZEROS, **dict.fromkeys(("rows", "T", "H", "K", "V"), n)} for n in (4, 16)]
EVERY_LENGTH: Sizes = {"lengths": "every length", "rows": 131, "T": 8_646, "H": 1}  # 1 to 131
PLAIN_SCANS = _SQUARE
PLAIN_PACKS = [
    *_SQUARE,
    *_each("lengths", LAYOUTS, **_FROM_ZEROS, rows=5, T=600),
    {**_FROM_ZEROS, **EVERY_LENGTH},
]
APART = stepping_too([{"rows": 3, "T": 5}, {"rows": 17, "H": 4, "T": 66}])
GROUPED = stepping_too(_HEADS)
# With nothing written, a decay of e^−30 is all that there is to see.
_FADED_ALONE = stepping_too(
    _each("decay", ("utmost", "strong"), beta="zero", values=1e5, T=3, rows=1)
)
STEEPEST = [*_each("decay", STEEPEST_DECAYS, rows=1, T=130), {"decay": "steepest by head", **STEP}]
STEEP = [
    *(case for decay in STRONG_DECAYS for case in _each("T", (130, 520), rows=1, decay=decay)),
    *_FADED_ALONE,
]
# In a pack of short sequences, each one's running sum is small, and one over them all is not.
STEEP_PACK: Sizes = {"rows": 257, "T": 4_200, "H": 1, "group": 1, "decay": "cliff"}
OVERSHOOTING = _each("keys", ("repeated", "near-parallel"), beta="two", decay="none", T=260, rows=1)
SIZES = [
    *stepping_too([*_each("K", HEAD_SIZES), *_each("V", HEAD_SIZES), *_WIDTHS]),
    *stepping_too([*_each("rows", (16, 65, 257), T=300, H=1), *_each("H", (30, 65, 129), T=20)]),
    *_each("T", (2, 3, 4, 8, 16, 64, 192), **_ONE, K=128, V=128),
    *({**case, **_HARSH, "T": 200, "rows": 1} for case in _WIDTHS[:5]),
    *stepping_too([{**_MODEL, **_HARSH}]),
    {**_MODEL, **STEP, "rows": 9},
    *stepping_too([{"rows": 33, "H": 65, "T": 2}, {"rows": 260, "H": 16, "T": 3}]),
    _BUSY,
    {**_ONE, "K": 128, "V": 128, "T": 1030},
    {**_HARSH, "T": 2100},
    {**_ONE, "T": 4096, "decay": "none", "keys": "near-parallel"},
    {**_LASTING, "T": 8200},
]
# A launch grid's axis ends at 65,535, and so does an unsigned 16-bit offset.
DEEP = [
    {"rows": 260, "H": 253, "group": 1, "T": 2, "K": 2, "V": 3},
    {**_MODEL, **_HARSH, "H": 2, "T": 4096},
    {**_ONE, "T": 32_800},
]
_GRADIENTS = [
    *_each("K", (96, 160)),
    *_each("V", (96, 160)),
    *({**case, "rows": 1, "T": 130} for case in _WIDTHS[:5]),
    {**_WIDTHS[1], **STEP},
    *({**case, "T": 20} for case in _HEADS[::2]),
    {"rows": 257, "H": 1, "T": 20},
    {"H": 129, "T": 5},
    *_each("decay", STRONG_DECAYS, rows=1, T=130),
    *OVERSHOOTING,
    {**_BUSY, "T": 70},
    {**_HARSH, "T": 1030, "H": 1},
    {**_LASTING, "T": 8200},
]
GRADIENTS = [{**case, "cost": 8} for case in _GRADIENTS]  # complex arithmetic, and two passes

# The served scans and `kda` have one or two of each kind. The deep profile gives them all sizes.
BRIEF_STEEP = [*STEEPEST, *_FADED_ALONE[::2], *_each("decay", ("steady", "cliff"), rows=1, T=130)]
LINEAR_SOFTPLUS = stepping_too([{"rates": "small", "decay": "moderate", "T": 9, "H": 8}])
BRIEF_SIZES = [
    *stepping_too([{"rows": 257, "T": 9, "H": 1}, {"H": 65, "T": 5}, {"K": 160, "V": 48, "T": 20}]),
    *stepping_too([{**case, "rows": 2} for case in (_WIDTHS[0], _WIDTHS[2], _WIDTHS[4])]),
    {**_MODEL, **STEP, "rows": 9, "decay": "by head"},
    {**_ONE, "K": 128, "V": 128, "T": 200, "decay": "by head"},
    {**_BUSY, "T": 70},
    {**_LASTING, "T": 8200},
]
BRIEF_GRADIENTS = [
    {**case, "cost": 8}
    for case in (
        {**_ONE, "K": 128, "V": 128, "T": 70},
        {"K": 96, "V": 160, "H": 1, **STEP},
        {"rows": 65, "H": 1, "T": 5},
        *_each("decay", ("steady", "by head", "steepest resets"), rows=1, T=130),
        {**_LASTING, "T": 2100},
    )
]


def in_rows_of(axis: str, cases: Sequence[Sizes]) -> list[Sizes]:
    """The size cases with "rows" renamed to `axis`."""
    other = {"lengths"} if axis == "B" else set()  # a batch's rows have one length
    return [
        {axis if name == "rows" else name: case[name] for name in case if name not in other}
        for case in cases
    ]


def ladder(axis: str, cases: Sequence[Sizes], deep: Sequence[Sizes] = ()) -> Ladder:
    return Ladder(_BASE | _ROWS[axis], in_rows_of(axis, cases), in_rows_of(axis, deep))


def on_both(
    clause: str, cases: Sequence[Sizes], for_packs: Sequence[Sizes] = (), **beside: Any
) -> dict[str, Callable[[], Any]]:
    """For `always`: the clause of this name for each operation, with these size cases."""
    cases = [beside | case for case in cases]
    return {
        f"gdn.scan.{clause}": ladder("B", cases).over(scan_cases()),
        f"gdn.packed-scan.{clause}": ladder("N", [*cases, *for_packs]).over(packed_cases()),
    }
