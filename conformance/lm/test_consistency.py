"""One property for every clause: whatever the calls, the logits are those of `forward`."""

import numpy as np

from seqconform.conformance.checks.check import Cases, check_each
from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.common.drawing import seeds
from seqconform.conformance.common.sessions import Session
from seqconform.conformance.core.errors import Declined
from seqconform.conformance.lm.explaining import explain
from seqconform.conformance.lm.judging import SHARP, Scenario
from seqconform.conformance.lm.scenarios import SCENARIOS, AnyModel, sessions_of
from seqconform.conformance.lm.shrinking import shrink


def _cases(clause: str) -> Cases:
    return seeds.map(
        lambda seed: {
            "seed": seed,
            "scenarios": sessions_of(clause, AnyModel(np.random.default_rng(seed))),
        }
    )


@check_each(
    {clause: _cases(clause) for clause in SCENARIOS},
    examples=1,
    simplest=False,
    hopes=(SHARP,),
    tried_if_unsupported=True,
    shrink=shrink,
    explain=explain,
)
def test_consistency(trial: Trial, seed: int, scenarios: list[Session]) -> None:
    scenario, declines = None, []
    for session in scenarios:
        scenario = Scenario(trial, seed, session, scenario)
        try:
            scenario.require_agreement()
        except Declined as declined:  # it may still take the next one, and get that wrong
            declines.append(declined)
    if scenario and not trial.hasty:
        scenario.require_memory()
    if declines:
        raise declines[0]
