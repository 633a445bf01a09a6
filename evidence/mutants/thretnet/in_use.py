"""Faults that show when a training loop or a server calls the kernels or the model."""

from typing import Any

import torch
from torch import Tensor

from evidence.catalog import Operations, entry
from evidence.mutants.tools import mutate
from seqconform.impls.reference.layers import widened
from seqconform.impls.reference.thretnet.kernels import Kernels
from seqconform.impls.reference.thretnet.model import ThRetNetLM
from seqconform.spec.thretnet.operations import HEAD_NORM, SHOCK


@entry("thretnet.shock.training")
def backward_scales_incoming_gradient() -> Operations:
    """A shock's backward pass scales its incoming gradient in place, which a residual shares."""

    class Shock(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Tensor, offset: Tensor, scale: Tensor) -> Tensor:
            ctx.save_for_backward(x, offset, scale)
            return (x + offset) * (1 + scale)

        @staticmethod
        def backward(ctx: Any, *incoming: Tensor) -> Any:
            x, offset, scale = ctx.saved_tensors
            gradient = incoming[0].contiguous()
            of_scale = (gradient * (x + offset)).sum((0, 1))
            gradient.mul_(1 + scale)
            return gradient.clone(), gradient.sum((0, 1)), of_scale

    apply: Any = Shock.apply
    return {SHOCK.name: apply}


@entry("thretnet.head-norm.training")
def backward_trusts_its_output() -> Operations:
    """The norm's backward pass reads the returned tensor, which a caller may scale in place."""

    class Norm(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, read: Tensor) -> Tensor:
            ctx.factor = (read.square().mean(-1, keepdim=True) + Kernels.rms_epsilon).rsqrt()
            out: Tensor = read * ctx.factor
            ctx.out = out.detach()
            return out

        @staticmethod
        def backward(ctx: Any, *incoming: Tensor) -> Any:
            (gradient,) = incoming
            return ctx.factor * (gradient - ctx.out * (gradient * ctx.out).mean(-1, keepdim=True))

    apply: Any = Norm.apply
    return {HEAD_NORM.name: lambda read: apply(widened(read))}


@entry("thretnet.model.generate")
def answers_in_order_of_finishing() -> Operations:
    """Generation lists each row's tokens as it ends, so an early finisher takes another's place."""

    def generate_rows(self: ThRetNetLM, tokens: Tensor, limit: int) -> Any:
        rows, state = ThRetNetLM.generate_rows(self, tokens, limit)
        return sorted(rows, key=len), state

    return mutate(ThRetNetLM, generate_rows=generate_rows)
