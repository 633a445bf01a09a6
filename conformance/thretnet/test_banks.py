"""Which banks and which weights each branch of a cell uses."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from seqconform import Array, Inputs, Trial, normal
from seqconform.conformance.common.effects import require_gradient, require_moved
from seqconform.conformance.common.weights import shuffled
from seqconform.conformance.numerics.precision import within_range
from seqconform.conformance.thretnet.part_cases import FORMS, ONE_FORM_EACH, cell_cases, cell_check
from seqconform.conformance.thretnet.parts import CELL
from seqconform.spec.thretnet.banks import BRANCHES
from seqconform.spec.thretnet.geometry import HEADS

AXES = "B T width"
READERS = cell_cases([(branch, form) for branch in ("F", "R") for form in FORMS])


def _out(trial: Trial, inputs: Inputs, **changes: Any) -> Array:
    return CELL.call(trial, inputs | changes)[0]


def _require_use_of(
    trial: Trial, inputs: Inputs, holder: str, names: Iterable[str], used: Callable[[str], bool]
) -> None:
    """Among `names` in the dict `holder`, each used tensor matters and no other does."""
    tensors, branch, names = inputs[holder], inputs["branch"], list(names)
    before = _out(trial, inputs)
    unused = [name for name in names if not used(name)]
    after = _out(trial, inputs, **{holder: shuffled(tensors, *unused)})
    what = f"after a change to {', '.join(unused)}, branch {branch}'s output"
    trial.agree(what, after, before, CELL.oracle(inputs)[0], AXES)
    for name in filter(used, names):
        after = _out(trial, inputs, **{holder: shuffled(tensors, name)})
        require_moved(trial, after, before, f"branch {branch} ignores {name}")


@cell_check("thretnet.cell.visibility", cell_cases(ONE_FORM_EACH))
def test_visibility(trial: Trial, inputs: Inputs) -> None:
    frozen = BRANCHES[inputs["branch"]].frozen
    _require_use_of(trial, inputs, "banks", inputs["banks"], frozen.__contains__)


@cell_check("thretnet.cell.read-heads", cell_cases(ONE_FORM_EACH))
def test_read_heads(trial: Trial, inputs: Inputs) -> None:
    """A bank of zeros reads as zero, so the head that reads it is the one that stops mattering."""
    branch = BRANCHES[inputs["branch"]]
    heads = [name for name in inputs["weights"] if name.startswith("read.")]
    for blank in branch.frozen or (None,):
        banks = {
            name: 0 * bank if name == blank else bank for name, bank in inputs["banks"].items()
        }
        used = {
            f"read.{branch.phase}.{b}" for b in (inputs["branch"], *branch.frozen) if b != blank
        }
        _require_use_of(trial, inputs | {"banks": banks}, "weights", heads, used.__contains__)


@cell_check("thretnet.cell.writers", cell_cases(ONE_FORM_EACH))
def test_writers(trial: Trial, inputs: Inputs) -> None:
    writer = f"write.{inputs['branch']}."
    writers = [name for name in inputs["weights"] if name.startswith("write.")]
    writers.remove(f"{writer}value")  # "the same" butterfly may be one tensor
    _require_use_of(trial, inputs, "weights", writers, lambda name: name.startswith(writer))


@cell_check("thretnet.cell.phase-weights", cell_cases(ONE_FORM_EACH))
def test_phase_weights(trial: Trial, inputs: Inputs) -> None:
    branch = BRANCHES[inputs["branch"]]
    # With one bank to select from, the meta query has no say.
    names = [
        name
        for name in inputs["weights"]
        if name.endswith((".offset", ".scale")) or (name.startswith("meta_query") and branch.frozen)
    ]
    _require_use_of(trial, inputs, "weights", names, lambda name: branch.phase in name)


@cell_check("thretnet.cell.own-norm", READERS)
def test_own_norm(trial: Trial, inputs: Inputs, seed: int) -> None:
    """These frozen reads are so large that the head norm's epsilon has no part in them."""
    rng = np.random.default_rng(seed)
    loud = {name: bank * within_range(2**7) ** 2 for name, bank in inputs["banks"].items()}
    uneven = {
        name: bank * 2.0 ** rng.integers(5, size=(len(bank), HEADS, 1, 1))
        for name, bank in loud.items()
    }
    before, after = (_out(trial, inputs, banks=banks) for banks in (loud, uneven))
    what = "with each head of each frozen bank scaled by a factor of its own, the output"
    trial.agree(what, after, before, CELL.oracle(inputs, banks=loud)[0], AXES)


@cell_check("thretnet.cell.detached-read", READERS)
def test_detached_read(trial: Trial, inputs: Inputs, seed: int) -> None:
    branch = BRANCHES[inputs["branch"]]
    cotangent = normal(np.random.default_rng(seed), inputs["x"].shape)
    found = trial.gradients(CELL.operation, *CELL.arguments(inputs), cotangents=[cotangent, None])
    loss = f"branch {inputs['branch']}"
    for bank in branch.frozen:
        require_gradient(trial, found, f"read.{branch.phase}.{bank}", loss)
        if bank in branch.detached:
            trial.require(not found[bank].any(), f"a loss on {loss} sends a gradient to {bank}")
        else:
            require_gradient(trial, found, bank, loss)
