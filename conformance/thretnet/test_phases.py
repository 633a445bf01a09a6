"""What each phase owns, and the clock, shown by silencing and changing weights.

The prompt's logits and the second EOR's are left out: whose they are is a reading.
"""

import itertools

import numpy as np
from hypothesis import strategies as st

from seqconform import Array, Trial, check_each
from seqconform.conformance.common.effects import require_moved
from seqconform.conformance.common.language_model import agreement
from seqconform.conformance.common.model_equations import Config
from seqconform.conformance.common.weights import shuffled, zeroed
from seqconform.conformance.thretnet.fixtures import model_check
from seqconform.conformance.thretnet.model import logits
from seqconform.conformance.thretnet.model_cases import Batch, model_cases, region_masks, with_eors
from seqconform.conformance.thretnet.weights import in_layer, model_weights, silenced
from seqconform.spec.maths import under
from seqconform.spec.thretnet.geometry import LAYERS
from seqconform.spec.thretnet.regions import Region
from seqconform.spec.thretnet.weights import owner

WORDS = model_cases(Batch(("no EOR",), 6))
READ_OF_R = "*read.finalization.R"  # with this head at zero, finalization cannot see reasoning


@check_each(
    {
        "thretnet.model.phase-weights": model_cases(parts=st.just(["class_table", "vocab_"])),
        "thretnet.model.visibility": model_cases(parts=st.just([".read.", ".write."])),
    },
    examples=1,
    simplest=False,
)
def test_ownership(
    trial: Trial, config: Config, seed: int, tokens: Array, parts: list[str]
) -> None:
    """Change the tensors of one phase that have one of `parts` in their names."""
    weights, masks = model_weights(config, seed), region_masks(config, tokens)
    where = {"reasoning": masks[Region.REASONING], "finalization": masks[Region.FINALIZATION]}
    cut_off = zeroed(weights, READ_OF_R)
    before, oracle = trial.model(config, cut_off).forward(tokens), logits(config, cut_off, tokens)
    for phase, other in itertools.permutations(where):
        owned = {n for n in weights if owner(n) == phase and any(part in n for part in parts)}
        base = cut_off if phase == "reasoning" else weights
        after = trial.model(config, shuffled(base, *owned)).forward(tokens)
        what = f"after a change to the weights of {phase}, a logit of {other}"
        agreement(trial, oracle)(what, after[where[other]], before[where[other]])
        mine = where[phase]
        require_moved(trial, after[mine], before[mine], f"{phase} ignores its own weights")


@model_check("thretnet.model.clock", WORDS)
def test_clock(trial: Trial, config: Config, seed: int, tokens: Array) -> None:
    weights, length = model_weights(config, seed), tokens.shape[1]
    # Without memory, a logit depends on its token, its phase and the clock alone.
    forgetful = silenced(weights, "memory_out")
    model = trial.model(config, forgetful)
    rows = with_eors(config, np.full(length, tokens[0, 0]), [[0, 3], [1, 4]])
    for form, found in (("forward", model.forward(rows)), ("step", model.steps(rows)[0])):
        what = f"when its region begins elsewhere, a logit of `{form}`"
        agreement(trial, logits(config, forgetful, rows))(what, found[1, [2, 5]], found[0, [2, 5]])
        require_moved(trial, found[0, 5], found[0, 4], f"`{form}` has no clock")

    # Without class vectors and the read of R, only the clock tells how long reasoning took.
    model = trial.model(config, zeroed(weights, "*class_table*", READ_OF_R))
    rows = with_eors(config, tokens, [[2, 3], [2, 4]])
    rows[0, 4] = rows[1, 5]
    for form, found in (("forward", model.forward(rows)), ("step", model.steps(rows)[0])):
        stopped = f"in `{form}`, the layers' clock does not run on through reasoning"
        require_moved(trial, found[1, 5], found[0, 4], stopped)


@model_check("thretnet.model.phase-directions", WORDS)
def test_phase_directions(trial: Trial, config: Config, seed: int, tokens: Array) -> None:
    weights = silenced(model_weights(config, seed), "memory_out")
    alike = {n: weights.get(n.replace("finalization", "reasoning"), w) for n, w in weights.items()}
    found = trial.model(config, alike).forward(with_eors(config, tokens, [[1], [0, 1]]))
    require_moved(trial, found[1, 2:], found[0, 2:], "with equal weights the phases are alike")


@model_check(
    "thretnet.model.class-phase-once", model_cases(depth=st.sampled_from(range(LAYERS - 1, 0, -1)))
)
def test_class_phase_once(
    trial: Trial, config: Config, seed: int, tokens: Array, depth: int
) -> None:
    weights = model_weights(config, seed)
    layer, quiet = under("layers.0.", weights), silenced(weights, "memory_out", "mlp_out")
    first, deeper = (
        trial.model(config, quiet | in_layer(each, layer)).forward(tokens) for each in (0, depth)
    )
    what = f"with the only active layer moved from 0 to {depth}, a logit"
    agreement(trial, logits(config, quiet | in_layer(0, layer), tokens))(what, deeper, first)
