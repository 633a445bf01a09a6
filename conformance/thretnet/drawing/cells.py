"""Calls of one cell."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
from hypothesis import strategies as st

from conformance.common.drawing import normal, seeds
from conformance.harness.check import Case
from conformance.thretnet.drawing.arguments import Arguments
from conformance.thretnet.drawing.maps import EARLY_STARTS, LATE_STARTS, positions
from conformance.thretnet.drawing.rows import configs
from conformance.thretnet.drawing.weights import REGIMES, bank_size, layer_weights
from spec.thretnet.banks import BANKS
from spec.thretnet.geometry import HEADS, KEY_WIDTH, VALUE_WIDTH, WIDTH

FORMS = ("parallel", "recurrent")
# A regime and the first position. Late positions widen the limit, so every regime has an early one.
ORDINARY = tuple(zip(2 * ("at epsilon", "above epsilon"), EARLY_STARTS, strict=True))
EXTREME = (*zip(REGIMES, cycle(EARLY_STARTS)), *(("above epsilon", each) for each in LATE_STARTS))
FEW = ((2, 3), (1, 5), (3, 2))  # batch and length
MANY = ((1, 1), (2, 3), (3, 9), (1, 17), (2, 33), (1, 70), (1, 140))
EACH_BRANCH = tuple((branch, form) for form in FORMS for branch in BANKS)
ONE_FORM_EACH = tuple(zip(BANKS, 2 * FORMS, strict=True))


@st.composite
def cell_cases(
    draw: st.DrawFn,
    runs: Sequence[tuple[str, str]] = EACH_BRANCH,
    settings: Sequence[tuple[str, int]] = ORDINARY,
    sizes: Sequence[tuple[int, int]] = FEW,
) -> Case:
    """A `call`, which `cell_arguments` fills in. `runs` are pairs of a branch and a form."""
    (branch, form), (batch, length) = draw(st.sampled_from(runs)), draw(st.sampled_from(sizes))
    regime, start = draw(st.sampled_from(settings))
    call = {
        "branch": branch,
        "form": form,
        "batch": batch,
        "length": length,
        "start": start,
        "regime": regime,
        "seed": draw(seeds),
    }
    return {"call": call | {"config": draw(configs())}}


def cell_arguments(call: dict[str, Any]) -> Arguments:
    """Every other bank is present, whether the branch reads it or not."""
    rng, regime = np.random.default_rng([call["seed"], 1]), call["regime"]
    batch, length = call["batch"], call["length"]
    bank_shape = (batch, HEADS, KEY_WIDTH, VALUE_WIDTH)
    return {
        "config": call["config"],
        "weights": layer_weights(call["seed"], regime),
        "branch": call["branch"],
        "form": call["form"],
        "x": (normal(rng, (batch, length, WIDTH)) + 0.5) * REGIMES[regime].update,
        "positions": positions(rng, batch, length, call["start"]),
        "banks": {
            name: normal(rng, bank_shape, bank_size(regime))
            for name in BANKS
            if name != call["branch"]
        },
    }
