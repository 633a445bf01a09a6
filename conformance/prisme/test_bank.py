"""The source bank and the first slots."""

from seqconform import Inputs, Trial, check
from seqconform.conformance.prisme.part_cases import bank_cases
from seqconform.conformance.prisme.parts import BANK, SLOT_AXES


@check("prisme.bank.projections", bank_cases(neutral=True), examples=8)
def test_projections(trial: Trial, inputs: Inputs) -> None:
    BANK.require_equation(trial, inputs, only=("keys", "values", "summary"))


@check("prisme.bank.first-slots", bank_cases(neutral=True), examples=7)
def test_first_slots(trial: Trial, inputs: Inputs) -> None:
    _, _, summary, slots = BANK.call(trial, inputs)
    expected = inputs["weights"]["bank.slot_embed.weight"] + summary[:, :, None].astype(float)
    trial.agree("against e + z, a slot", slots, expected, BANK.oracle(inputs)[3], SLOT_AXES)


@check("prisme.bank.norm-epsilon", bank_cases(), examples=7)
def test_norm_epsilon(trial: Trial, inputs: Inputs) -> None:
    BANK.require_equation(trial, inputs)
