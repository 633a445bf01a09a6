"""What an edit writes: which slots, and how far it moves them."""

import numpy as np

from seqconform import Array, Inputs, Trial, check
from seqconform.conformance.common.weights import scaled
from seqconform.conformance.numerics.oracle import widened
from seqconform.conformance.numerics.precision import stored, within_range
from seqconform.conformance.prisme.configs import WORKSPACES
from seqconform.conformance.prisme.part_cases import edit_cases
from seqconform.conformance.prisme.parts import EDIT, SLOT_AXES
from seqconform.conformance.prisme.weights import BRANCHES
from seqconform.spec.prisme.actions import ACTION_NAMES, STOP
from seqconform.spec.prisme.config import CLIP_EPSILON, PrismeConfig
from seqconform.spec.prisme.equations.workspace import WRITES, propose

_EVERY_ACTION = ((1, 25), (5, 7), (13, 2))
_NO_PROPOSAL = (*BRANCHES, "*ctx_proj*")
_CLIPPED, _UNCLIPPED = "a change above the clip", "a change below the clip"
_TINY = "a change below ε that the clip scales"


def _sizes(changes: Array) -> Array:
    return np.sqrt(np.mean(np.square(changes, dtype=float), axis=-1))


def _proposed_sizes(inputs: Inputs) -> Array:
    config, *arguments = widened(EDIT.arguments(inputs))
    old, proposed = propose(PrismeConfig(**config), *arguments)
    return _sizes(proposed - old)[inputs["actions"] != STOP]


@check("prisme.editor.catalog", edit_cases(shapes=_EVERY_ACTION, pasts=(0, 2)), examples=3)
def test_catalog(trial: Trial, inputs: Inputs) -> None:
    ungated = scaled(inputs["weights"], 0.1, "editor.gate.*")
    moved = (EDIT.call(trial, inputs, weights=ungated) != inputs["slots"]).any(axis=-1)
    for place, action in np.ndenumerate(inputs["actions"]):
        found = np.flatnonzero(moved[place]).tolist()
        holds = (moved[place] == WRITES[action]).all()
        trial.require(holds, f"{ACTION_NAMES[action]} changed the slots {found}")


@check("prisme.editor.untouched", edit_cases(pasts=(0, 2)), examples=7)
def test_untouched(trial: Trial, inputs: Inputs, seed: int) -> None:
    rng, slots = np.random.default_rng(seed), inputs["slots"].copy()
    odd = rng.random(slots.shape) < 0.25
    slots[odd] = rng.choice([-0.0, 0.0, 1e-41, -1e-30], odd.sum())  # 1e-41 is subnormal
    slots = stored(slots)
    for actions in (inputs["actions"], np.full_like(inputs["actions"], STOP)):
        after = EDIT.call(trial, inputs, slots=slots, actions=actions)
        kept = np.where(WRITES[actions][..., None], slots, after)
        trial.same("a slot that was not selected", kept, slots, SLOT_AXES)


@check(
    "prisme.editor.clip",
    edit_cases(neutral=True, silence=("*o_proj*", "editor.gate.*"), pasts=(0,)),
    examples=10,
    needs=(_CLIPPED, _UNCLIPPED),
)
def test_clip(trial: Trial, inputs: Inputs) -> None:
    EDIT.require_equation(trial, inputs)
    sizes = _proposed_sizes(inputs) / inputs["config"]["clip"]
    trial.saw(_CLIPPED, (sizes > 1.1).any())
    trial.saw(_UNCLIPPED, (sizes < 0.9).any())


@check(
    "prisme.editor.clip-epsilon",
    edit_cases(scales=(2e-7, 1e-6, 1e-4), silence=BRANCHES, shapes=((2, 9),), pasts=(0,)),
    examples=6,
    needs=(_TINY,),
)
def test_clip_epsilon(trial: Trial, inputs: Inputs) -> None:
    EDIT.require_equation(trial, inputs)
    below = inputs["config"]["clip"] < CLIP_EPSILON
    trial.saw(_TINY, below and (_proposed_sizes(inputs) < CLIP_EPSILON / 2).any())


@check(
    "prisme.editor.gate",
    edit_cases(
        neutral=True, silence=("*o_proj*",), pasts=(0,), gates=(0.0, 5.0, -4.0, 120.0, -120.0)
    ),
    examples=10,
)
def test_gate(trial: Trial, inputs: Inputs) -> None:
    EDIT.require_equation(trial, inputs)
    closed = EDIT.call(trial, inputs, config=inputs["config"] | {"eta_max": 0.0})
    trial.agree("at η_max = 0, a slot", closed, inputs["slots"], EDIT.oracle(inputs), SLOT_AXES)


@check(
    "prisme.editor.bounded",
    edit_cases(gates=(30.0,), pasts=(0,)),
    examples=4,
    needs=("a write at the bound",),
)
def test_bounded(trial: Trial, inputs: Inputs) -> None:
    bound, oracle = inputs["config"]["eta_max"] * inputs["config"]["clip"], EDIT.oracle(inputs)
    for factor in map(within_range, (1.0, 1e3, 1e9)):
        weights = scaled(inputs["weights"], factor, "*ctx_proj*", *BRANCHES)
        moved = _sizes(EDIT.call(trial, inputs, weights=weights).astype(float) - inputs["slots"])
        what = "against η_max · c, the RMS of a write"
        trial.agree(what, moved, np.minimum(moved, bound), oracle, "B T slot")
        trial.saw("a write at the bound", moved.max() > 0.99 * bound)


@check("prisme.editor.zero-change", edit_cases(silence=_NO_PROPOSAL, pasts=(0,)), examples=4)
def test_zero_change(trial: Trial, inputs: Inputs) -> None:
    trial.agree("a slot", EDIT.call(trial, inputs), inputs["slots"], EDIT.oracle(inputs), SLOT_AXES)


@check(
    "prisme.editor.zero-gradient",
    edit_cases(
        silence=_NO_PROPOSAL, shapes=((2, 3),), pasts=(0,), scales=(1.0,), workspaces=WORKSPACES
    ),
    examples=1,
)
def test_zero_gradient(trial: Trial, inputs: Inputs, seed: int) -> None:
    EDIT.require_gradients(trial, inputs, seed)
