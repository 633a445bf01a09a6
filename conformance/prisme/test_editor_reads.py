"""What an edit reads: its context, the bank, and the snapshot of the slots."""

import numpy as np

from seqconform import Inputs, Trial, check, check_each, normal
from seqconform.conformance.numerics.precision import within_range
from seqconform.conformance.prisme.part_cases import edit_cases
from seqconform.conformance.prisme.parts import EDIT, SLOT_AXES
from seqconform.conformance.prisme.weights import BRANCHES
from seqconform.spec.prisme.actions import STOP
from seqconform.spec.prisme.config import SLOTS
from seqconform.spec.prisme.equations.workspace import WRITES

_SEVERAL = ((1, 2), (2, 3), (3, 9), (1, 70))
_EDITS, _PAIRS = range(STOP), range(SLOTS, STOP)


test_equations = check_each(
    {
        "prisme.editor.blocks": edit_cases(neutral=True, actions=_EDITS),
        "prisme.editor.equations": edit_cases(),
    },
    examples=16,
)(EDIT.require_equation)
_NO_READS = edit_cases(silence=BRANCHES, pasts=(0,))
test_progress = check("prisme.editor.progress", _NO_READS, examples=8)(EDIT.require_equation)


@check(
    "prisme.editor.context",
    edit_cases(neutral=True, silence=BRANCHES, shapes=((2, 9),), pasts=(0,), budgets=(8, 3)),
    examples=4,
)
def test_context(trial: Trial, inputs: Inputs, seed: int) -> None:
    EDIT.require_equation(trial, inputs)
    # However step and remaining are counted, each differs between the first two edits.
    projection = inputs["weights"]["editor.ctx_proj.weight"]
    for column, name in enumerate(("step", "remaining")):
        reading = projection.copy()
        reading[:, column] = np.random.default_rng(seed).permutation(projection[:, 2]) + 1
        weights = inputs["weights"] | {"editor.ctx_proj.weight": reading}
        first, second = (EDIT.call(trial, inputs, weights=weights, step=step) for step in (0, 1))
        trial.require((first != second).any(), f"the edit does not depend on {name}")


@check(
    "prisme.editor.causal-bank",
    edit_cases(shapes=_SEVERAL, sharpness=(1.0,), pasts=(0, 3, 62), actions=_EDITS),
    examples=8,
)
def test_causal_bank(trial: Trial, inputs: Inputs, seed: int) -> None:
    rng, length = np.random.default_rng(seed), inputs["slots"].shape[1]
    cut, past = rng.integers(1, length), inputs["keys"].shape[1] - length
    before = EDIT.call(trial, inputs)
    # Huge rows get past a mask that only subtracts a large number.
    keys, values = inputs["keys"].copy(), inputs["values"].copy()
    for bank in (keys, values):
        bank[:, past + cut :] = normal(rng, bank[:, past + cut :].shape, within_range(1e6))
    after = EDIT.call(trial, inputs, keys=keys, values=values)
    what = f"with the bank changed from position {cut} on, an earlier slot"
    trial.agree(what, after[:, :cut], before[:, :cut], EDIT.oracle(inputs), SLOT_AXES)
    for row, t, name in ((past + cut, cut, "its own"), (0, length - 1, "the first")):
        values = inputs["values"].copy()
        values[:, row] += within_range(1e3)
        after = EDIT.call(trial, inputs, values=values)
        trial.require((after != before)[:, t].any(), f"position {t} does not read {name} bank row")


@check("prisme.editor.own-slots", edit_cases(shapes=_SEVERAL, sharpness=(1.0,)), examples=4)
def test_own_slots(trial: Trial, inputs: Inputs, seed: int) -> None:
    together, (batch, length) = EDIT.call(trial, inputs), inputs["actions"].shape
    past, oracle = inputs["keys"].shape[1] - length, EDIT.oracle(inputs)
    for index in np.random.default_rng(seed).permutation(batch * length)[:4]:
        row, t = divmod(index, length)
        single = {name: inputs[name][row, t][None, None] for name in ("slots", "actions")}
        bank = {name: inputs[name][None, row, : past + t + 1] for name in ("keys", "values")}
        alone = EDIT.call(trial, inputs | single | bank)[0, 0]
        what = f"against position {t} of row {row} alone, a slot"
        trial.agree(what, together[row, t], alone, oracle, "slot w")


@check("prisme.editor.snapshot", edit_cases(actions=_PAIRS, sharpness=(1.0,)), examples=7)
def test_snapshot(trial: Trial, inputs: Inputs) -> None:
    sizeless = inputs["weights"]["editor.ctx_proj.weight"] * np.array([1, 1, 0], np.float32)
    inputs = inputs | {"weights": inputs["weights"] | {"editor.ctx_proj.weight": sizeless}}
    paired, expected = EDIT.call(trial, inputs), inputs["slots"]
    for member in (0, 1):
        singles = 2 * (inputs["actions"] - SLOTS) + member
        written = EDIT.call(trial, inputs, actions=singles)
        expected = np.where(WRITES[singles][..., None], written, expected)
    what = "against single edits of the same snapshot, a pair's slot"
    trial.agree(what, paired, expected, EDIT.oracle(inputs), SLOT_AXES)
    trial.require((paired != inputs["slots"]).any(), "the pairs wrote nothing")


@check("prisme.editor.pair-order", edit_cases(actions=_PAIRS, sharpness=(1.0,)), examples=7)
def test_pair_order(trial: Trial, inputs: Inputs) -> None:
    slot = np.arange(SLOTS)
    exchange = np.where(WRITES[inputs["actions"]], slot ^ 1, slot)[..., None]
    straight = EDIT.call(trial, inputs)
    exchanged = EDIT.call(trial, inputs, slots=np.take_along_axis(inputs["slots"], exchange, 2))
    what = "with each pair's members exchanged, a slot"
    expected = np.take_along_axis(straight, exchange, 2)
    trial.agree(what, exchanged, expected, EDIT.oracle(inputs), SLOT_AXES)
    trial.require((straight != inputs["slots"]).any(), "the pairs wrote nothing")
