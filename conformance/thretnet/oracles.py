"""For each part, its equation in the operation's own signature, its arguments and its limit."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from conformance.common.oracle import WithTerms
from conformance.harness.comparator import Limit
from conformance.thretnet import limits
from conformance.thretnet.drawing import maps as map_draws
from conformance.thretnet.drawing import memory as memory_draws
from conformance.thretnet.drawing.arguments import Recipes
from conformance.thretnet.drawing.memory import SHORT
from spec.tensor import Array
from spec.thretnet import operations as op
from spec.thretnet.config import ThRetNetConfig
from spec.thretnet.equations import maps, memory
from spec.thretnet.equations.cell import cell


class Part(NamedTuple):
    equation: Callable[..., Any]
    limit: Limit
    small: Recipes  # arguments that are cheap enough to call many times


def score_terms_over_mass(q: Array, k: Array) -> Array:
    """[B,8,t,j]: the size that a score would have if its terms did not cancel, over the mass."""
    q, k = q.astype(np.float64), k.astype(np.float64)
    mask = memory.decay_mask(q.shape[2])
    terms = np.sqrt(q**2 @ (k**2).mT / mask.sum(-1, keepdims=True)) * mask
    return terms / memory.score_mass(memory.scores(q, k))


def _terms_of_a_parallel_read(q: Array, k: Array, v: Array) -> tuple[float]:
    """A chunked kernel rounds a score twice, for the read and for its mass.

    The equation rounds it once, so where a lone score all but cancels, it divides the error out.
    """
    return (float(np.sqrt(score_terms_over_mass(q, k) ** 2 @ v**2).max()),)


PARTS = {
    op.SHOCK.name: Part(maps.shock, limits.MAP, map_draws.shocks(few=True)),
    op.BUTTERFLY.name: Part(maps.butterfly, limits.MAP, map_draws.butterflies(few=True)),
    op.LIFT.name: Part(maps.lift, limits.MAP, map_draws.lifts(few=True)),
    op.REDUCTION.name: Part(maps.reduction, limits.MAP, map_draws.reductions(few=True)),
    op.CLASS_PHASE.name: Part(maps.class_phase, limits.ROTATION, map_draws.class_phases(few=True)),
    op.DECAYED_SUM.name: Part(memory.decayed_sum, limits.RETENTION, memory_draws.sequences(SHORT)),
    op.PARALLEL_RETENTION.name: Part(
        WithTerms(memory.parallel_retention, _terms_of_a_parallel_read),
        limits.RETENTION,
        memory_draws.sequences(SHORT),
    ),
    op.RECURRENT_RETENTION.name: Part(
        memory.recurrent_retention, limits.RETENTION, memory_draws.continuations(SHORT)
    ),
    op.FROZEN_READ.name: Part(memory.frozen_read, limits.MAP, memory_draws.frozen_reads()),
    op.HEAD_NORM.name: Part(memory.head_norm, limits.MAP, memory_draws.head_norms()),
    op.SELECT_BANKS.name: Part(memory.select_banks, limits.SELECTION, memory_draws.selections()),
}


def cell_equation(
    config: Mapping[str, Any], *arguments: Any, detach: memory.Detach = memory.unchanged
) -> tuple[Array, Array]:
    out, bank = cell(ThRetNetConfig.model_validate(config), *arguments, detach=detach)  # type: ignore[misc]
    return out, bank.state
