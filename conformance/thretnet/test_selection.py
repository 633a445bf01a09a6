"""What holds of the selection among banks, whatever form its meta scores take."""

import numpy as np

from seqconform import Inputs, Trial, check, normal
from seqconform.conformance.numerics.comparator import rms
from seqconform.conformance.numerics.precision import within_range
from seqconform.conformance.thretnet.part_cases import selection_cases
from seqconform.conformance.thretnet.parts import SELECTION
from seqconform.spec.thretnet.equations.memory import head_norm

SEVERAL, HIDDEN = "several visible banks", "a bank that is not visible"
# So sharp that a large negative score cannot stand in for a mask.
HIDDEN_AND_SHARP = "a bank that is not visible, among very large scores"


def _sharp(inputs: Inputs) -> bool:
    return rms(inputs["query"]) * rms(head_norm(inputs["reads"])) > 10


@check(
    "thretnet.selection.shares",
    selection_cases((1.0, 0.1, 200.0)),
    examples=12,
    needs=(SEVERAL, HIDDEN),
)
def test_shares(trial: Trial, inputs: Inputs) -> None:
    visible, (_, shares) = inputs["visible"], SELECTION.call(trial, inputs)
    lowest = shares[visible].min()
    # Among very large scores, a share may round to zero.
    trial.require(lowest >= 0 if _sharp(inputs) else lowest > 0, f"a share is {lowest:g}")
    total = (shares * visible).sum(-1)
    oracle = SELECTION.oracle(inputs)[1].map(lambda each: each.sum(-1))
    trial.close("the sum of the visible shares", total, oracle, "B T")
    trial.saw(SEVERAL, (visible.sum(-1) > 1).any())
    trial.saw(HIDDEN, not visible.all())


@check(
    "thretnet.selection.invisible",
    selection_cases((1.0, 1e6)),
    examples=12,
    needs=(HIDDEN, HIDDEN_AND_SHARP),
)
def test_invisible(trial: Trial, inputs: Inputs, seed: int) -> None:
    reads, visible = inputs["reads"], inputs["visible"]
    selected, shares = SELECTION.call(trial, inputs)
    trial.require(not shares[~visible].any(), "a bank that is not visible has a share")
    noise = normal(np.random.default_rng(seed), reads.shape, within_range(1e3))
    altered = inputs | {"reads": np.where(visible[..., None, None], reads, noise)}
    again, _ = SELECTION.call(trial, altered)
    what = "after a change to reads that are not visible, the mixture"
    trial.agree(what, again, selected, SELECTION.oracle(inputs)[0], "B T width")
    trial.saw(HIDDEN_AND_SHARP if _sharp(inputs) else HIDDEN, not visible.all())


@check("thretnet.selection.own-norm", selection_cases(), examples=12, needs=(SEVERAL,))
def test_own_norm(trial: Trial, inputs: Inputs) -> None:
    visible = inputs["visible"]
    selected, shares = SELECTION.call(trial, inputs)
    normalised = head_norm(inputs["reads"].astype(np.float64)).reshape(*visible.shape, -1)
    mixture = (shares[..., None] * normalised).sum(-2)
    what = "given its own shares, the mixture"
    trial.agree(what, selected, mixture, SELECTION.oracle(inputs)[0], "B T width")
    trial.saw(SEVERAL, (visible.sum(-1) > 1).any())
