"""The reference with other precisions, orders of summation and ways of batching."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from evidence.catalog import Operations, entry
from evidence.mutants.tools import Function, after_init, changed, untraced
from evidence.variants.narrow_products import cast_floats
from seqconform.impls.reference.prisme.adapter import OPERATIONS, operations
from seqconform.impls.reference.prisme.backbone import Backbone
from seqconform.impls.reference.prisme.bank import Bank
from seqconform.impls.reference.prisme.controller import Controller
from seqconform.impls.reference.prisme.editor import Editor
from seqconform.impls.reference.prisme.layers import Dense
from seqconform.impls.reference.prisme.model import PrismeLM, PrismeState, Trace
from seqconform.impls.reference.prisme.readout import Readout
from seqconform.spec.prisme.config import ROPE_BASE

_PARTS = [f"prisme.{name}" for name in ("backbone", "bank", "edit", "controller", "readout")]


class _WideModel(PrismeLM):
    """The parameters keep their dtype, and each call runs on widened copies."""

    def forward(self, tokens: Tensor, state: Any = None) -> Any:
        """With a state, it is the way in for `functional_call`."""
        return super().forward(tokens) if state is None else super().advance(tokens, state)

    def advance(self, tokens: Tensor, state: PrismeState) -> Any:
        wide = cast_floats(self.trainable(), torch.float64)
        logits, trace, state = torch.func.functional_call(self, wide, (tokens, state))
        return *cast_floats((logits, trace), self.bank.norm.weight.dtype), state


@entry()
def float64_inside() -> Operations:
    """Everything is computed in float64, and rounded once at the end."""

    def widened(right: Function) -> Function:
        def call(config: Any, weights: dict[str, Tensor], *arguments: Any) -> Any:
            results = right(config, *cast_floats((weights, *arguments), torch.float64))
            return cast_floats(results, next(iter(weights.values())).dtype)

        return call

    return {name: widened(OPERATIONS[name]) for name in _PARTS} | {
        "prisme.model": _WideModel.from_weights
    }


class _SplitSum(Dense):
    """Sums three slices of the inputs, the last first."""

    def forward(self, input: Tensor) -> Tensor:
        pairs = zip(input.chunk(3, -1), self.weight.chunk(3, -1), strict=True)
        products = [F.linear(x, weight) for x, weight in pairs]
        total = torch.stack(products[::-1]).sum(0)
        return total if self.bias is None else total + self.bias


def _split_sums(module: nn.Module) -> None:
    for each in module.modules():
        if type(each) is Dense:
            each.__class__ = _SplitSum


def _float32_angles(self: Backbone, positions: Tensor) -> Tensor:
    width = self.config.head_dim
    frequencies = 1 / ROPE_BASE ** (torch.arange(0, width, 2, device=positions.device) / width)
    return positions.float()[:, None] * frequencies


def _as_blend(self: Editor, old: Tensor, proposed: Tensor) -> Tensor:
    scale = (self.config.clip / self.magnitude(proposed - old)).clamp(max=1).to(old.dtype)
    return torch.lerp(old, proposed, self.strength(old, proposed) * scale)


def _project_then_subtract(self: Readout, z: Tensor, initial: Tensor, final: Tensor) -> Tensor:
    query = self.q_proj(z)
    return self.out_proj(self.read(query, final)) - self.out_proj(self.read(query, initial))


@entry()
def reordered() -> Operations:
    """Split sums, float32 rotary angles, a write by `lerp`, and U applied before subtracting."""
    parts = {
        "backbone_type": changed(Backbone, angles=_float32_angles),
        "bank_type": Bank,
        "editor_type": changed(Editor, write=_as_blend),
        "controller_type": Controller,
        "readout_type": changed(Readout, forward=_project_then_subtract),
    }
    return operations(
        changed(PrismeLM, **{name: after_init(part, _split_sums) for name, part in parts.items()})
    )


@entry()
def chunked_without_trace() -> Operations:
    """Rows are consumed seven tokens at a time, and the model does not show its actions."""

    def advance(self: PrismeLM, tokens: Tensor, state: PrismeState) -> Any:
        pieces = []
        for chunk in tokens.split(7, dim=1):
            logits, trace, state = PrismeLM.advance(self, chunk, state)
            pieces.append((logits, *trace))
        logits, actions, values = (torch.cat(part, 1) for part in zip(*pieces, strict=True))
        return logits, Trace(actions, values), state

    return untraced(changed(PrismeLM, advance=advance))
