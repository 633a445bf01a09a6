"""Faults that show when a training loop or a server calls the kernels."""

from typing import Any

import torch
from torch import Tensor

from evidence.catalog import Operations, entry
from evidence.mutants.tools import Call, Scanned, with_gradient, wrap, wrap_when
from seqconform.impls import reference
from seqconform.spec.gdn.operations import (
    FUSED_SCAN,
    GATED_POOLED_SCAN,
    NORMED_POOLED_SCAN,
    NORMED_SCAN,
    PACKED_CONV,
    POOLED_SCAN,
    SCAN,
)


@entry("gdn.pooled-scan.padding")
def padding_taken_to_trail() -> Operations:
    """Only as many sequences are launched as are live, so padding among them idles the last."""

    def answer(c: Call) -> Any:
        live = int((c.slots >= 0).sum())
        slots = c.slots.clone()
        slots[live:] = -1
        out, pool = c.run(slots=slots)
        out[int(c.offsets[live]) :] = 0
        return out, pool

    return wrap(POOLED_SCAN, answer)


@entry("gdn.normed-pooled-scan.neighbours")
def padding_adds_zero_times_garbage() -> Operations:
    """Padding adds 0 times its update to slot 0, which a NaN in its unset inputs then ruins."""

    def answer(c: Call) -> Any:
        out, pool = c.run()
        padding = (c.slots < 0).repeat_interleave(c.offsets.diff())
        pool[0] -= (0 * out[padding]).sum(0)[:, None].abs()
        return out, pool

    return wrap(NORMED_POOLED_SCAN, answer)


@entry("gdn.gated-pooled-scan.independent-calls")
def memories_stay_resident() -> Operations:
    """While steps keep their pool and slots, memories are not reloaded, so a reset is missed."""
    last: dict[str, Any] = {}

    def answer(c: Call) -> Any:
        stepping, live = bool((c.offsets.diff() == 1).all()), c.slots[c.slots >= 0]
        resident = last.get("pool") is c.pool and last["slots"].tolist() == c.slots.tolist()
        if stepping and resident:
            c.pool[live] = last["memories"]
        out, pool = c.run()
        last.clear()
        if stepping:
            last.update(pool=pool, slots=c.slots.clone(), memories=pool[live])
        return out, pool

    return wrap(GATED_POOLED_SCAN, answer)


@entry("gdn.scan.training")
def backward_skips_masked_prompt() -> Operations:
    """The backward pass stops at the first chunk with a loss, so a masked prompt learns nothing."""

    def answer(c: Call) -> Scanned:
        reached: dict[str, int] = {}

        def note_reads(gradient: Tensor) -> Tensor:
            if gradient is not None and gradient.any():
                reached["reads"] = int(gradient.transpose(0, 1).nonzero()[0, 0]) // 64 * 64
            return gradient

        def note_state(gradient: Tensor) -> Tensor:
            if gradient is not None and gradient.any():
                reached["state"] = 0
            return gradient

        def skip(gradient: Tensor) -> Tensor:
            gradient = gradient.clone()
            gradient[:, : min(reached.values(), default=0)] = 0
            return gradient

        names = ("k", "v", "log_decay", "beta")
        out, state = c.run(**{name: with_gradient(c.arguments[name], skip) for name in names})
        return with_gradient(out, note_reads), with_gradient(state, note_state)

    return wrap(SCAN, answer)


@entry("gdn.normed-scan.training")
def backward_spends_saved_values() -> Operations:
    """The backward pass builds v's gradient over its saved copy of v, so a second pass is wrong."""
    scan = reference.OPERATIONS[NORMED_SCAN.name]

    class Scan(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *inputs: Tensor) -> Any:
            ctx.kept = [x.detach().clone() for x in inputs]
            return scan(*inputs)

        @staticmethod
        def backward(ctx: Any, *incoming: Tensor) -> Any:
            leaves = [x.detach().requires_grad_() for x in ctx.kept]
            with torch.enable_grad():
                results = scan(*leaves)
            gradients = torch.autograd.grad(results, leaves, incoming, materialize_grads=True)
            ctx.kept[2] = gradients[2].clone()
            return gradients

    apply: Any = Scan.apply
    return {NORMED_SCAN.name: apply}


@entry("gdn.fused-scan.training")
def gate_backward_needs_a() -> Operations:
    """The decay's backward pass runs only if `a` needs a gradient, though A_log may need one."""
    return wrap_when(
        FUSED_SCAN,
        lambda c: not c.a.requires_grad,
        lambda c: c.run(
            A_log=with_gradient(c.A_log, torch.zeros_like),
            dt_bias=with_gradient(c.dt_bias, torch.zeros_like),
        ),
    )


@entry("gdn.packed-conv.empty")
def conv_counts_starts() -> Operations:
    """A token's sequence is its count of start flags, so empty ones shift the later histories."""

    def answer(c: Call) -> Any:
        filled = (c.offsets.diff() > 0).nonzero()[:, 0]
        counted = c.history.index_copy(0, filled, c.history[: len(filled)])
        return c.run(history=counted)[0], c.run()[1]

    return wrap(PACKED_CONV, answer)
