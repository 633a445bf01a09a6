"""Packed weights and cached results that outlive a change to the weights."""

import copy

import torch
from torch import Tensor

from evidence.catalog import Operations, entry
from evidence.mutants.prisme.shared import Advanced
from evidence.mutants.tools import mutate, with_first_weights
from seqconform.impls.reference.prisme.model import PrismeLM, PrismeState


@entry("prisme.serving.updates")
def prefix_cache_outlives_weight_update() -> Operations:
    """The state after a prompt's first 16 tokens is cached, and reused after the weights change."""
    block = 16

    def extend(model: PrismeLM, tokens: Tensor, state: PrismeState) -> Advanced:
        if state.layers[0].length or tokens.shape[1] <= block or torch.is_grad_enabled():
            return PrismeLM.extend(model, tokens, state)
        cache = vars(model).setdefault("prefixes", {})
        key = tuple(map(tuple, tokens[:, :block].tolist()))
        if key not in cache:
            cache[key] = PrismeLM.extend(model, tokens[:, :block], state)
        shared, state = cache[key]
        own, after = PrismeLM.extend(model, tokens[:, block:], state)
        return torch.cat([shared, own], 1), after

    return mutate(PrismeLM, extend=extend)


@entry("prisme.model.updates")
def step_keeps_packed_weights() -> Operations:
    """`step` packs the weights at its first call, and never again."""
    return mutate(PrismeLM, step=with_first_weights(PrismeLM.step))


@entry("prisme.serving.updates")
def hot_step_graph_keeps_old_weights() -> Operations:
    """After 40 steps at one batch size a graph is captured, which misses later weight updates."""

    def step(self: PrismeLM, tokens: Tensor, state: PrismeState) -> tuple[Tensor, PrismeState]:
        counts, graphs = vars(self).pop("counts", {}), vars(self).pop("graphs", {})
        batch = len(tokens)
        counts[batch] = counts.get(batch, 0) + 1
        if counts[batch] == 40:
            graphs[batch] = copy.deepcopy(self)
        vars(self).update(counts=counts, graphs=graphs)
        return PrismeLM.step(graphs.get(batch, self), tokens, state)

    return mutate(PrismeLM, step=step)
