"""The sizes and loads that every seed reaches: those of production, and just past powers of two."""

from typing import Any

from hypothesis import strategies as st

from seqconform.conformance.checks.check import Cases
from seqconform.conformance.common.gradients import EVERY_LAYOUT
from seqconform.conformance.common.sessions import Load
from seqconform.conformance.common.sizes import LONG, LONGEST, Ladder, Sizes, each, pinned
from seqconform.conformance.common.stretching import Stretch, gradient_rungs
from seqconform.conformance.thretnet import part_cases as cases
from seqconform.conformance.thretnet import parts
from seqconform.conformance.thretnet.configs import OPTIONS
from seqconform.conformance.thretnet.model_cases import LAYOUTS, Batch, model_cases
from seqconform.spec.thretnet.geometry import LAYERS

_SMALL = {"B": 2, "T": 5, "reads": 1.0}
_ROWS = each({"T": 3}, B=(16, 65, 257))
_BUSY = {"repeated": True, "B": 16, "T": 128}
_LONG = each({"B": 1}, T=(2048, LONG))
_CLASSES = (64, 65, 257, 1101, 4201)


def _stretch(part: Any, drawn: Cases, *rungs: Sizes, trained: int = LONG) -> Stretch:
    """`trained` is the longest row whose gradients are taken."""
    results = Ladder(_SMALL, [*_ROWS, *rungs, _BUSY, *_LONG], [{"B": 1, "T": LONGEST}])
    return Stretch(
        part,
        drawn,
        results,
        [*rungs[-1:], _ROWS[-1], {**_BUSY, "B": 33, "T": 33}, {"B": 1, "T": trained}],
    )


def _each_form(*rungs: Sizes) -> list[Sizes]:
    return [{**rung, "form": form} for rung in rungs for form in cases.FORMS]


_CELLS = cases.cell_cases([("F", "parallel")]).map(
    lambda case: case | {"inputs": cases.cell_inputs(case["call"])}
)
_VOCABS = each(vocab=(50_257, 151_936))
STRETCHES = {
    "thretnet.shock": _stretch(parts.SHOCK, cases.shock_cases()),
    "thretnet.butterfly": _stretch(parts.BUTTERFLY, pinned(cases.butterfly_cases(), deltas=0.15)),
    "thretnet.lift": _stretch(
        parts.LIFT, pinned(cases.lift_cases(), deltas=0.15, lift_norm="rescaled")
    ),
    "thretnet.reduction": _stretch(parts.REDUCTION, pinned(cases.reduction_cases(), deltas=0.15)),
    "thretnet.class-phase": _stretch(
        parts.CLASS_PHASE, cases.class_phase_cases(few=True), *each(C=_CLASSES)
    ),
    "thretnet.decayed-sum": _stretch(
        parts.DECAYED_SUM, cases.sequence_cases(regimes=["ordinary"]), trained=2100
    ),
    # Scores of one sign have the same mass under either published definition.
    "thretnet.parallel": _stretch(
        parts.PARALLEL, cases.sequence_cases(regimes=cases.ONE_SIGN), trained=2100
    ),
    "thretnet.recurrent": _stretch(
        parts.RECURRENT, pinned(cases.continuation_cases(), scores="ordinary"), trained=2100
    ),
    "thretnet.frozen": _stretch(parts.FROZEN, cases.frozen_cases()),
    "thretnet.head-norm": _stretch(parts.HEAD_NORM, cases.head_norm_cases()),
    "thretnet.selection": _stretch(parts.SELECTION, pinned(cases.selection_cases(), N=3)),
    "thretnet.cell": Stretch(
        parts.CELL,
        _CELLS,
        Ladder(
            _SMALL,
            [*_each_form(*_ROWS[::2], {**_BUSY, "T": 32}, {"B": 1, "T": 2100})],
            _each_form({"B": 1, "T": LONG}),
        ),
        _each_form({"B": 65, "T": 3}, {"B": 1, "T": 530}),
    ),
    "thretnet.regions": Stretch(
        parts.REGIONS,
        cases.region_cases(),
        Ladder({"B": 6, "T": 9}, [*each(B=(257,), T=(LONG, LONGEST, 2 * LONGEST)), *_VOCABS]),
    ),
}
GRADIENT_RUNGS = gradient_rungs(STRETCHES, "gradient")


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
    {"B": 2}, [*_TABLES, {"B": 16}, {"B": 65, "T": 4}], [{"vocab": 262_200, "classes": LONGEST}]
)
_TALL = Ladder(
    {"B": 1},
    [
        {"B": 260, "T": 2, "route": "prefill"},
        {"repeated": True, "B": 8, "T": 128, "route": "forward"},
        {"T": 2060, "route": "prefill"},
        *each({"T": LONG}, route=("forward", "extend")),
    ],
    each({"T": LONGEST}, route=("prefill", "extend")),
)


def model_rungs() -> list[Cases]:
    return [*_WIDE.over(_ENDS)(), *_TALL.over(_ONE_LAYER)()]


def model_gradient_rungs() -> list[Cases]:
    rungs = [
        EVERY_LAYOUT,
        {"classes": 4201, "vocab": 66_000},
        {"B": 65},
        {"repeated": True, "T": 530},
        {"vocab": 3, "B": 100},  # about 300 gradients meet in one row of the embedding
    ]
    options = [_with_active(0, LAYERS - 1, batch=Batch(), options=[pair]) for pair in OPTIONS[:2]]
    return [*options, *Ladder({"B": 1}, rungs).over(_ONE_LAYER)()]


other_method_rungs = Ladder({"B": 1}, [{"B": 17, "T": 5}, {"T": 270}]).over(_ONE_LAYER)
generation_rungs = Ladder({"T": 5}, [{"B": 17, "limit": 3}, {"B": 2, "limit": 70}]).over(_ONE_LAYER)

WALKED = model_cases()
TOURED = [
    (_ONE_LAYER, Load(requests=70, steps=530, prefixes=(1, 17, 530), rows=18, run=2, prefill=True))
]
