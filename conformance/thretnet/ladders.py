"""The sizes and loads that every seed reaches: those of production, and just past powers of two."""

from typing import Any

from hypothesis import strategies as st

from seqconform import Ladder, Pairs
from seqconform.conformance.checks.check import Cases
from seqconform.conformance.common.gradients import EVERY_LAYOUT
from seqconform.conformance.common.sessions import Load
from seqconform.conformance.common.sizes import LONG, LONGEST, Sizes, each
from seqconform.conformance.thretnet.configs import OPTIONS
from seqconform.conformance.thretnet.model_cases import LAYOUTS, Batch, model_cases
from seqconform.conformance.thretnet.part_cases import FORMS
from seqconform.spec.thretnet.geometry import LAYERS

_SMALL: dict[str, Any] = {"B": 2, "T": 5, "reads": 1.0}
_ROWS = each({"T": 3}, B=(16, 65, 257))
_BUSY = {"repeated": True, "B": 16, "T": 128}
_LONG = each({"B": 1}, T=(2048, LONG))


def _kernel(
    *sizes: Sizes, trained: int = LONG, **base: Any
) -> tuple[Ladder, list[Sizes], list[Sizes]]:
    """A kernel's size cases, those for its gradients, and a deep one of `trained` tokens."""
    ladder = Ladder(_SMALL | base, [*_ROWS, *sizes, _BUSY, *_LONG], [{"B": 1, "T": LONGEST}])
    longest = each({"B": 1}, T=(min(trained, 4200), trained))
    return ladder, [*sizes[-1:], _ROWS[-1], {**_BUSY, "B": 33, "T": 33}, longest[0]], longest[1:]


def _each_form(*sizes: Sizes) -> list[Sizes]:
    return [{**case, "form": form} for case in sizes for form in FORMS]


PLAIN = _kernel()
BUTTERFLY = REDUCTION = _kernel(deltas=0.15)
LIFT = _kernel(deltas=0.15, lift_norm="rescaled")
CLASS_PHASE = _kernel(*each(C=(64, 65, 257, 1101, 4201)))
RETENTION = _kernel(trained=2100)
RECURRENT = _kernel(trained=2100, scores="ordinary")
SELECTION = _kernel(N=3)
_CELLS = _each_form(*_ROWS[::2], {**_BUSY, "T": 32}, {"B": 1, "T": 2100})
CELL = (
    Ladder(_SMALL, _CELLS, _each_form({"B": 1, "T": LONG})),
    _each_form({"B": 65, "T": 3}, {"B": 1, "T": 530}),
)
REGIONS = Ladder(
    {"B": 6, "T": 9}, each(B=(257,), T=(LONG, LONGEST, 2 * LONGEST), vocab=(50_257, 151_936))
)


def _with_active(*layers: int, batch: Batch, **options: Any) -> Cases:
    """Only these layers add to the stream, which spares the oracle the others."""
    return model_cases(batch, active=st.just(list(layers)), **options)


_ENDS = _with_active(0, LAYERS - 1, batch=Batch(LAYOUTS, 8))
_ONE_LAYER = _with_active(LAYERS - 1, batch=Batch(LAYOUTS, 8))
# The model has one width and 13 layers, so no case is cheap, and two tables grow at a time.
_TABLES = [
    {"classes": classes, "vocab": vocab}
    for classes, vocab in ((64, 32_000), (1000, 50_257), (4201, 151_936))
]
_WIDE = Ladder(
    {"B": 2},
    [*_TABLES[1:], {"B": 65, "T": 4}],
    [_TABLES[0], {"B": 16}, {"vocab": 262_200, "classes": LONGEST}],
)
_TALL = Ladder(
    {"B": 1},
    [
        {"B": 260, "T": 2, "route": "prefill"},
        {"repeated": True, "B": 8, "T": 128, "route": "forward"},
        {"T": 2060, "route": "prefill"},
        {"T": LONG, "route": "forward"},
        {"T": LONG, "route": "extend", "resent": True},
    ],
    each({"T": LONGEST}, route=("prefill", "extend")),
)

_TWO_LONG_CALLS = Ladder({"B": 1}, [{"T": 4200, "route": "extend"}])


def _work(n: Sizes) -> float:
    """In tokens through the layers. To draw and send a table costs as much as many."""
    table_rows = n["vocab"] + n["classes"]
    return float(n["B"] * n["T"] * (1 + table_rows / 20_000) + table_rows / 60)


PAIRED = Ladder(
    {"B": 1, "T": 8, "vocab": 23, "classes": 13},
    [*_WIDE.rungs, *_WIDE.deep[:2], *_TALL.rungs],
    pairs=Pairs(
        sizes=("B", "T", "vocab", "classes"),
        options={"second_eor": ("reasoning", "finalization"), "lift_norm": ("rescaled", "at_init")},
        cost=_work,
        bound=700,
    ),
)


def model_sizes() -> list[Cases]:
    single = [*_WIDE.over(_ENDS)(), *_TALL.over(_ONE_LAYER)(), *_TWO_LONG_CALLS.over(_ENDS)()]
    return [*single, *PAIRED.pairs_over(_ENDS)]


def model_gradient_sizes() -> list[Cases]:
    sizes = [
        EVERY_LAYOUT,
        {"classes": 4201, "vocab": 66_000},
        {"repeated": True, "T": 530},
        {"vocab": 3, "B": 100},  # about 300 gradients meet in one row of the embedding
    ]
    options = [_with_active(0, LAYERS - 1, batch=Batch(), options=[pair]) for pair in OPTIONS[:2]]
    return [*options, *Ladder({"B": 1}, sizes, [{"B": 65}]).over(_ONE_LAYER)()]


schedule_sizes = Ladder({"B": 1}, [{"B": 17, "T": 5}, {"T": 270}]).over(_ONE_LAYER)
generation_sizes = Ladder({"T": 5}, [{"B": 17, "limit": 3}, {"B": 2, "limit": 70}]).over(_ONE_LAYER)

WALKS = model_cases()
SCENARIOS = [
    (
        _ONE_LAYER,
        Load(
            requests=70, steps=530, prefixes=(1, 17, 530), rows=18, selected=3, run=2, prefill=True
        ),
    )
]
