"""The sizes and loads that every seed reaches: those of production, and just past powers of two."""

from typing import Any

from hypothesis import strategies as st

from conformance.common.sessions import Load
from conformance.common.sizes import LONG, LONGEST, Ladder, Sizes, each, wishing
from conformance.common.stretching import Stretch, gradient_rungs
from conformance.harness.check import Cases
from conformance.thretnet import part_cases as cases
from conformance.thretnet import parts
from conformance.thretnet.configs import OPTIONS
from conformance.thretnet.model_cases import LAYOUTS, Batch, model_cases
from spec.thretnet.geometry import LAYERS

_SMALL = {"B": 2, "T": 5, "scores": "ordinary"}
_ROWS = each({"T": 3}, B=(16, 65, 257))
_BUSY = {"repeated": True, "B": 16, "T": 128}
_LONG = each({"B": 1}, T=(2048, LONG))
_FEW = [{"B": 33, "T": 3}, {"B": 1, "T": 1030}]
_CLASSES = (64, 65, 257, 1025, 4097)


def _stretch(part: Any, drawn: Cases, *rungs: Sizes) -> Stretch:
    results = Ladder(_SMALL, [*_ROWS, *rungs, _BUSY, *_LONG], [{"B": 1, "T": LONGEST}])
    return Stretch(part, drawn, results, Ladder(_SMALL, [*rungs[-1:], *_FEW]))


def _each_form(*rungs: Sizes) -> list[Sizes]:
    return [{**rung, "form": form} for rung in rungs for form in cases.FORMS]


_CELLS = cases.cell_cases([("F", "parallel")]).map(
    lambda case: case | {"inputs": cases.cell_inputs(case["call"])}
)
_VOCABS = each(vocab=(50_257, 151_936))
STRETCHES = {
    "thretnet.shock": _stretch(parts.SHOCK, cases.shock_cases()),
    "thretnet.butterfly": _stretch(parts.BUTTERFLY, wishing(cases.butterfly_cases(), deltas=0.15)),
    "thretnet.lift": _stretch(
        parts.LIFT, wishing(cases.lift_cases(), deltas=0.15, lift_norm="rescaled")
    ),
    "thretnet.reduction": _stretch(parts.REDUCTION, wishing(cases.reduction_cases(), deltas=0.15)),
    "thretnet.class-phase": _stretch(
        parts.CLASS_PHASE, cases.class_phase_cases(few=True), *each(C=_CLASSES)
    ),
    "thretnet.decayed-sum": _stretch(parts.DECAYED_SUM, cases.sequence_cases()),
    "thretnet.parallel": _stretch(parts.PARALLEL, cases.sequence_cases()),
    "thretnet.recurrent": _stretch(parts.RECURRENT, cases.continuation_cases()),
    "thretnet.frozen": _stretch(parts.FROZEN, cases.frozen_cases()),
    "thretnet.head-norm": _stretch(parts.HEAD_NORM, cases.head_norm_cases()),
    "thretnet.selection": _stretch(parts.SELECTION, wishing(cases.selection_cases(), N=3)),
    "thretnet.cell": Stretch(
        parts.CELL,
        _CELLS,
        Ladder(
            _SMALL,
            [*_each_form(*_ROWS[::2], {**_BUSY, "T": 32}, {"B": 1, "T": 2100})],
            _each_form({"B": 1, "T": LONG}),
        ),
        Ladder(_SMALL, _each_form({"B": 17, "T": 3}, {"B": 1, "T": 270})),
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


_UNEVEN = Batch(LAYOUTS, 14)
_ENDS = _with_active(0, LAYERS - 1, batch=_UNEVEN)
_ONE_LAYER = _with_active(LAYERS - 1, batch=Batch())
_WIDE = Ladder(
    {"B": 2},
    [
        *each(classes=_CLASSES, B=(9, 16, 65)),
        *each({"B": 1}, vocab=(32_000, 50_257, 151_936)),
        {"B": 130, "T": 3},
        {"B": 1, "T": 530},
        {"repeated": True, "B": 8, "T": 64},
    ],
    each({"B": 1}, vocab=(262_200,), classes=(32_800,)),
)
_ROUTES = ("forward", "extend")
_TALL = Ladder(
    {"B": 1},
    each({"T": LONG}, route=_ROUTES),
    [*each({"T": LONGEST}, route=_ROUTES)],
)


def model_rungs() -> list[Cases]:
    return [*_WIDE.over(_ENDS)(), *_TALL.over(_ONE_LAYER)()]


def model_gradient_rungs() -> list[Cases]:
    ladder = Ladder({"B": 1}, [{"classes": 257}, {"B": 9, "T": 8}, {"vocab": 33_000}, {"T": 530}])
    each_option = [
        _with_active(0, LAYERS - 1, batch=_UNEVEN, options=[pair]) for pair in OPTIONS[:2]
    ]
    return [*(wishing(each, B=2) for each in each_option), *ladder.over(_ENDS)()]


WALKED = model_cases()
TOURED = [(_ENDS, Load(requests=70, steps=1_030, prefix=530))]
