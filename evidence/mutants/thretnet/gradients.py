"""Faults in the backward pass alone."""

import dataclasses
from typing import Any

import torch
from torch import Tensor

from evidence.catalog import Operations, entry
from evidence.mutants.thretnet import RIGHT
from evidence.mutants.thretnet.attention import with_class_norm
from evidence.mutants.thretnet.parallel import with_score_mass
from evidence.mutants.thretnet.recurrent import with_results
from evidence.mutants.tools import Call, after_call, mutate, with_gradient, wrap
from seqconform.impls.reference.thretnet import Kernels, Layer, Span
from seqconform.impls.reference.thretnet.banks import BRANCHES
from seqconform.impls.reference.thretnet.cell import by_head
from seqconform.spec.thretnet.operations import (
    BUTTERFLY,
    CELL,
    DECAYED_SUM,
    FROZEN_READ,
    HEAD_NORM,
    LIFT,
    MODEL,
    RECURRENT_RETENTION,
    REDUCTION,
    SELECT_BANKS,
    SHOCK,
)


@entry("thretnet.class-phase.gradient")
def class_norm_detached() -> Operations:
    """The coefficients' length is a constant to the gradient."""
    return with_class_norm(lambda a: a / a.detach().norm(dim=-1, keepdim=True).clamp(min=1e-12))


@entry("thretnet.selection.gradient")
def meta_keys_detached() -> Operations:
    """No gradient reaches the reads through their meta keys."""
    return mutate(
        Kernels,
        SELECT_BANKS,
        meta_scores=lambda self, normed, *rest: RIGHT.meta_scores(normed.detach(), *rest),
    )


def _rewired(branch: str, **changes: Any) -> dict[str, Any]:
    return {**BRANCHES, branch: dataclasses.replace(BRANCHES[branch], **changes)}


@entry("thretnet.cell.detached-read")
def reasoning_state_not_detached() -> Operations:
    """Finalization's gradient reaches the R state."""
    return mutate(Layer, CELL, branches=_rewired("F", detached=()))


@entry("thretnet.cell.detached-read")
def prompt_state_detached_too() -> Operations:
    """Finalization detaches P_F as well as R."""
    return mutate(Layer, CELL, branches=_rewired("F", detached=("P_F", "R")))


@entry("thretnet.cell.gradient")
def meta_query_input_detached() -> Operations:
    """No gradient reaches the stream through the meta query."""
    return mutate(Layer, CELL, meta=lambda self, branch, u: Layer.meta(self, branch, u.detach()))


@entry("thretnet.cell.gradient")
def cell_mass_not_detached() -> Operations:
    """In a cell, gradients flow through the score mass."""
    return mutate(
        Kernels, CELL, score_mass=lambda self, s: s.abs().sum(-1, keepdim=True).clamp(1, 5e4)
    )


@entry("thretnet.shock.gradient")
def shock_scale_gradient_without_offset() -> Operations:
    """The scale's gradient leaves out the offset."""
    return wrap(SHOCK, lambda c: c.x * (1 + c.scale) + c.offset * (1 + c.scale.detach()))


@entry("thretnet.shock.gradient")
def shock_cannot_leave_zero() -> Operations:
    """A shock of zeros is skipped, so it never trains."""
    return wrap(SHOCK, lambda c: c.run() if c.offset.any() or c.scale.any() else c.x.clone())


@entry("thretnet.butterfly.gradient")
def butterfly_cannot_leave_zero() -> Operations:
    """Zero deltas take a shortcut, which gives them no gradient."""
    return wrap(BUTTERFLY, lambda c: c.run() if c.delta.any() else c.x.clone())


@entry("thretnet.butterfly.gradient")
def butterfly_middle_stage_frozen() -> Operations:
    """The middle stage's delta gets no gradient."""

    def butterfly(c: Call) -> Tensor:
        return c.run(delta=with_gradient(c.delta, lambda g: g.index_fill(0, torch.tensor(3), 0)))

    return wrap(BUTTERFLY, butterfly)


@entry("thretnet.lift.gradient")
def lift_factor_detached() -> Operations:
    """The rescaling's target length is a constant to the gradient."""
    return mutate(Kernels, LIFT, rescale=lambda self, lifted, x: RIGHT.rescale(lifted, x.detach()))


@entry("thretnet.lift.gradient")
def lift_cannot_leave_zero() -> Operations:
    """A zero delta takes a shortcut, which gives it no gradient."""
    return wrap(LIFT, lambda c: c.run(delta=c.delta if c.delta.any() else c.delta.detach()))


@entry("thretnet.reduction.gradient")
def reduction_backward_ignores_delta() -> Operations:
    """The input's gradient passes through the fixed basis alone."""

    return wrap(
        REDUCTION, lambda c: c.run(delta=0 * c.delta) + RIGHT.by_group(c.x.detach(), c.delta)
    )


@entry("thretnet.model.detached-read")
def last_layer_not_detached() -> Operations:
    """In the last layer alone, finalization's gradient reaches the R state."""
    leaky = {**BRANCHES, "F": dataclasses.replace(BRANCHES["F"], detached=())}
    return after_call(MODEL, lambda model: setattr(model.layers[-1], "branches", leaky))


@entry("thretnet.model.gradient", slow=True)
def model_mass_not_detached() -> Operations:
    """In the model, gradients flow through the score mass."""
    return mutate(Kernels, score_mass=lambda self, s: s.abs().sum(-1, keepdim=True).clamp(1, 5e4))


@entry("thretnet.decayed-sum.gradient")
def gradient_stops_at_chunks() -> Operations:
    """No gradient passes from one chunk of 64 tokens to an earlier one."""

    def decayed_sum(c: Call) -> Tensor:
        q, k, v = c.q, c.k, c.v
        chunk, mask = torch.arange(q.shape[2]) // 64, RIGHT.decay_mask(q)
        near = mask * (chunk[:, None] == chunk)
        return RIGHT.scores(q, k, near) @ v + RIGHT.scores(q, k.detach(), mask - near) @ v.detach()

    return wrap(DECAYED_SUM, decayed_sum)


@entry("thretnet.parallel.detached-mass", "thretnet.parallel.gradient")
def mass_not_detached() -> Operations:
    """Gradients flow through the score mass."""
    return with_score_mass(lambda scores: scores.abs().sum(-1, keepdim=True).clamp(1, 5e4))


@entry("thretnet.recurrent.gradient")
def starting_state_detached() -> Operations:
    """No gradient reaches the starting state."""
    return wrap(RECURRENT_RETENTION, lambda c: c.run(state=c.state.detach()))


@entry("thretnet.recurrent.gradient")
def final_state_detached() -> Operations:
    """A loss on the final state trains nothing."""
    return with_results(lambda read, state, count: (read, state.detach(), count))


@entry("thretnet.frozen.gradient")
def every_frozen_bank_detached() -> Operations:
    """A frozen read always detaches its state."""
    return wrap(FROZEN_READ, lambda c: c.q @ c.state.detach())


@entry("thretnet.head-norm.gradient")
def head_norm_factor_detached() -> Operations:
    """The norm's factor is a constant to the gradient."""
    return wrap(
        HEAD_NORM,
        lambda c: c.read * (c.read.detach().square().mean(-1, keepdim=True) + 1e-5).rsqrt(),
    )


@entry("thretnet.model.gradient")
def stated_whole_reasoning_read_detached() -> Operations:
    """Finalization detaches its read of R, and not only the state, so that head never trains."""

    def queries(self: Layer, branch: str, bank: str, u: Tensor, span: Span) -> Tensor:
        q = Layer.queries(self, branch, bank, u, span)
        return q.detach() if bank in self.branches[branch].detached else q

    return mutate(Layer, queries=queries)


@entry("thretnet.lift.gradient")
def lift_backward_always_rescales() -> Operations:
    """With lift_norm="at_init", the gradient of delta is still that of the rescaled lift."""

    def answer(c: Call) -> Tensor:
        if c.lift_norm != "at_init" or not c.delta.requires_grad:
            return c.run()
        rescaled = c.run(x=c.x.detach(), lift_norm="rescaled")
        return c.run(delta=c.delta.detach()) + (rescaled - rescaled.detach())

    return wrap(LIFT, answer)


@entry("thretnet.model.gradient", slow=True)
def stage_folded_into_lift_is_frozen() -> Operations:
    """With lift_norm="at_init" the value writer's last stage is folded in, and gets no gradient."""

    def values(self: Layer, branch: str, u: Tensor) -> Tensor:
        if self.lift_norm != "at_init":
            return Layer.values(self, branch, u)
        writer = self.write[branch]
        delta = torch.cat([writer.value[:-1], writer.value[-1:].detach()])
        mixed = self.kernels.butterfly(u, delta)
        return by_head(self.kernels.lift(mixed, writer.lift, self.lift_norm))

    return mutate(Layer, values=values)
