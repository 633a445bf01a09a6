"""The whole model: edit each position's slots until it stops, then correct its hidden state."""

from dataclasses import dataclass

import numpy as np

from seqconform.spec.prisme.actions import STOP
from seqconform.spec.prisme.config import BUDGET_CAP, PrismeConfig
from seqconform.spec.prisme.equations.backbone import head, residual_stream
from seqconform.spec.prisme.equations.workspace import bank, controller, edit, readout
from seqconform.spec.tensor import Array, Weights

GREEDY = -1  # in a trace to follow: leave this choice to the controller


@dataclass(frozen=True)
class Run:
    logits: Array  # [B,T,vocab]
    actions: Array  # [B,T,8]
    values: Array  # [B,T,8,25]: Q, with −inf for an edit after STOP or beyond the budget
    slots: Array | None = None  # [B,T,16,w], after the last edit; budget 0 has none

    @property
    def depths(self) -> Array:
        return (self.actions != STOP).sum(axis=-1)

    @property
    def chosen_values(self) -> Array:
        return np.take_along_axis(self.values, self.actions[..., None], axis=-1)[..., 0]


def run(
    config: PrismeConfig,
    weights: Weights,
    tokens: Array,
    trace: Array | None = None,
    first: int = 0,
) -> Run:
    """Score rows [B,T] from position `first` on.

    Given a `trace` [B,T − first,8], take its actions in place of the controller's.
    """
    stream = residual_stream(config, weights, tokens)
    hidden, positions = stream[:, first:], np.arange(first, tokens.shape[1])
    actions = np.full((*hidden.shape[:2], BUDGET_CAP), STOP)
    values = np.zeros((*actions.shape, STOP + 1), hidden.dtype)
    values[..., :STOP] = -np.inf
    if config.max_budget == 0:
        return Run(head(weights, hidden), actions, values)

    bank_keys, bank_values, summary, initial = bank(config, weights, stream)
    summary, initial = summary[:, first:], initial[:, first:]
    slots, going = initial, np.full(hidden.shape[:2], True)
    for step in range(config.max_budget):
        _, _, q, chosen = controller(config, weights, summary, slots, positions, step)
        if trace is not None:
            chosen = np.where(trace[..., step] == GREEDY, chosen, trace[..., step])
        values[going, step], actions[going, step] = q[going], chosen[going]
        going = actions[..., step] != STOP
        if not going.any():
            break
        slots = edit(config, weights, slots, bank_keys, bank_values, actions[..., step], step)

    corrected = hidden + readout(config, weights, summary, initial, slots)
    edited = actions[..., :1] != STOP
    return Run(head(weights, np.where(edited, corrected, hidden)), actions, values, slots)
