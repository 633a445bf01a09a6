"""The source bank and the first slots."""

from conformance.harness.check import check
from conformance.harness.trial import Trial
from conformance.prisme import limits
from conformance.prisme.cases.parts import bank_cases
from conformance.prisme.parts import BANK, SLOT_AXES, Inputs


@check("prisme.bank.projections", bank_cases(neutral=True), examples=8)
def test_projections(trial: Trial, inputs: Inputs) -> None:
    BANK.require_equations(trial, inputs, only=("keys", "values", "summary"))


@check("prisme.bank.first-slots", bank_cases(neutral=True), examples=7)
def test_first_slots(trial: Trial, inputs: Inputs) -> None:
    _, _, summary, slots = BANK.call(trial, inputs)
    expected = inputs["weights"]["bank.slot_embed.weight"] + summary[:, :, None].astype(float)
    trial.close("against e + z, a slot", slots, expected, limits.PROJECTION, SLOT_AXES)


@check("prisme.bank.norm-epsilon", bank_cases(), examples=7)
def test_norm_epsilon(trial: Trial, inputs: Inputs) -> None:
    BANK.require_equations(trial, inputs)
