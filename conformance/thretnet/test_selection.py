"""What holds of the selection among banks, whatever form its meta scores take."""

import numpy as np

from conformance.common.drawing import normal
from conformance.harness.check import check
from conformance.harness.comparator import rms
from conformance.harness.trial import Trial
from conformance.thretnet import limits
from conformance.thretnet.drawing.arguments import Arguments, cases
from conformance.thretnet.drawing.memory import selections
from spec.thretnet.equations.memory import head_norm
from spec.thretnet.operations import SELECT_BANKS

SEVERAL, HIDDEN = "several visible banks", "a bank that is not visible"
# So sharp that a large negative score cannot stand in for a mask.
HIDDEN_AND_SHARP = "a bank that is not visible, among very large scores"


def _sharp(arguments: Arguments) -> bool:
    return rms(arguments["query"]) * rms(head_norm(arguments["reads"])) > 10


@check(
    "thretnet.selection.shares",
    cases(selections((1.0, 0.1, 200.0))),
    examples=12,
    needs=(SEVERAL, HIDDEN),
    bfloat16=True,
)
def test_shares(trial: Trial, arguments: Arguments) -> None:
    visible, (_, shares) = arguments["visible"], trial.call(SELECT_BANKS, *arguments.values())
    lowest = shares[visible].min()
    # Among very large scores, a share may round to zero.
    trial.require(lowest >= 0 if _sharp(arguments) else lowest > 0, f"a share is {lowest:g}")
    total = (shares * visible).sum(-1)
    trial.close("the sum of the visible shares", total, np.ones_like(total), limits.MAP, "B T")
    trial.saw(SEVERAL, (visible.sum(-1) > 1).any())
    trial.saw(HIDDEN, not visible.all())


@check(
    "thretnet.selection.invisible",
    cases(selections((1.0, 1e6))),
    examples=12,
    needs=(HIDDEN, HIDDEN_AND_SHARP),
    bfloat16=True,
)
def test_invisible(trial: Trial, arguments: Arguments, seed: int) -> None:
    reads, visible = arguments["reads"], arguments["visible"]
    selected, shares = trial.call(SELECT_BANKS, *arguments.values())
    trial.require(not shares[~visible].any(), "a bank that is not visible has a share")
    noise = normal(np.random.default_rng(seed), reads.shape, 1e3)
    altered = arguments | {"reads": np.where(visible[..., None, None], reads, noise)}
    again, _ = trial.call(SELECT_BANKS, *altered.values())
    what = "after a change to reads that are not visible, the mixture"
    trial.close(what, again, selected, limits.MAP, "B T width")
    trial.saw(HIDDEN_AND_SHARP if _sharp(arguments) else HIDDEN, not visible.all())


@check(
    "thretnet.selection.own-norm", cases(selections()), examples=12, needs=(SEVERAL,), bfloat16=True
)
def test_own_norm(trial: Trial, arguments: Arguments) -> None:
    visible = arguments["visible"]
    selected, shares = trial.call(SELECT_BANKS, *arguments.values())
    normalised = head_norm(arguments["reads"].astype(np.float64)).reshape(*visible.shape, -1)
    mixture = (shares[..., None] * normalised).sum(-2)
    trial.close("given its own shares, the mixture", selected, mixture, limits.MAP, "B T width")
    trial.saw(SEVERAL, (visible.sum(-1) > 1).any())
