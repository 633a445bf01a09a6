"""Faults that show when a training loop or a server calls the kernels or the model."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from evidence.catalog import Operations, entry
from evidence.mutants.tools import Call, mutate, with_gradient, wrap, wrap_when
from seqconform.impls.reference.layers import rms_norm, widened
from seqconform.impls.reference.prizma.block import BlockState, PrizmaBlock
from seqconform.impls.reference.prizma.model import PrizmaLM, PrizmaState
from seqconform.spec.prizma.operations import SURPRISE_SCAN, WINDOW_ATTENTION


@entry("prizma.window.large-scores")
def maximum_before_mask() -> Operations:
    """The softmax's maximum includes hidden keys, so one high score there underflows the rest."""

    def answer(c: Call) -> Tensor:
        q, k, v = widened(c.q), widened(c.k), widened(c.v)
        time, reads = torch.arange(c.length, device=q.device), []
        for start in range(0, c.length, 64):
            rows, span = slice(start, start + 64), slice(max(start - c.window + 1, 0), start + 64)
            scores = q[:, :, rows] @ k[:, :, span].mT * q.shape[-1] ** -0.5
            age = time[rows, None] - time[span]
            weights = (scores - scores.detach().amax(-1, keepdim=True)).exp()
            weights = weights * ((age >= 0) & (age < c.window))
            reads.append(weights @ v[:, :, span] / weights.sum(-1, keepdim=True).clamp(min=1e-30))
        return torch.cat(reads, 2).to(c.v.dtype)

    return wrap(WINDOW_ATTENTION, answer)


@entry("prizma.surprise-scan.random-gradients")
def recomputation_redraws_noise() -> Operations:
    """The backward pass recomputes the scan with fresh noise, so it differentiates another draw."""
    return wrap_when(
        SURPRISE_SCAN,
        lambda c: torch.is_grad_enabled() and c.mode == "random",
        lambda c: checkpoint(c.run, use_reentrant=False, preserve_rng_state=False),
    )


@entry("prizma.serving.callers", slow=True, THREAD_SAFE=True)
def threads_share_the_stream() -> Operations:
    """Inference keeps the residual stream in one scratch buffer, which two threads both write."""
    scratch: dict[tuple[Any, ...], Tensor] = {}

    def forward(self: PrizmaBlock, h: Tensor, *others: Any) -> tuple[Tensor, BlockState]:
        if not torch.is_grad_enabled():
            key = (h.shape, h.dtype, h.device, torch.is_inference_mode_enabled())
            h = scratch.setdefault(key, torch.empty_like(h)).copy_(h)
        return PrizmaBlock.forward(self, h, *others)

    return mutate(PrizmaBlock, forward=forward)


@entry("prizma.model.changed-weights")
def second_eval_folds_again() -> Operations:
    """`eval` folds a norm's gain into the MLP, without looking whether it has done so before."""

    def __init__(self: Any, *arguments: Any) -> None:
        PrizmaBlock.__init__(self, *arguments)
        self.norm2.register_forward_hook(without_gain)

    def without_gain(norm: Any, inputs: Any, output: Tensor) -> Tensor:
        return output if norm.training else rms_norm(inputs[0], norm.eps)

    def train(self: PrizmaBlock, mode: bool = True) -> PrizmaBlock:
        for weight in (self.mlp.w1.weight, self.mlp.w2.weight):
            if not mode:
                weight.data.mul_(self.norm2.w.data)
            elif not self.training:
                weight.data.div_(self.norm2.w.data)
        return PrizmaBlock.train(self, mode)

    return mutate(PrizmaBlock, __init__=__init__, train=train)


@entry("prizma.model.changed-weights")
def copy_runs_the_original() -> Operations:
    """The fused MLP is a closure over its module, so a deep copy runs the original's weights."""

    def __init__(self: Any, *arguments: Any) -> None:
        PrizmaBlock.__init__(self, *arguments)
        mlp = self.mlp
        mlp.forward = lambda x: mlp.wo(F.silu(mlp.w1(x)) * mlp.w2(x))

    return mutate(PrizmaBlock, __init__=__init__)


@entry("prizma.model.training")
def gradient_stored_not_added() -> Operations:
    """W_o's backward pass stores into `.grad`, so of several microbatches only the last counts."""

    class Stores(nn.Linear):
        def forward(self, input: Tensor) -> Tensor:
            def store(gradient: Tensor) -> Tensor:
                self.weight.grad = None
                return gradient

            return F.linear(input, with_gradient(self.weight, store))

    def __init__(self: Any, *arguments: Any) -> None:
        PrizmaBlock.__init__(self, *arguments)
        self.W_o = Stores(self.config.d_model, self.config.d_model, bias=False)

    return mutate(PrizmaBlock, __init__=__init__)


@entry("prizma.model.chunked-training", slow=True)
def window_cache_outside_the_graph() -> Operations:
    """The window's cache is filled without gradients, so a loss on a later piece misses it."""
    return mutate(
        PrizmaBlock,
        still_in_reach=lambda self, rows: PrizmaBlock.still_in_reach(self, rows).detach(),
    )


@entry("prizma.serving.callers", slow=True)
def state_borrows_the_tokens() -> Operations:
    """A step's state keeps the caller's ids to embed later, though the caller may refill them."""

    class Stepped(PrizmaState):
        ids: Tensor

    def step(self: PrizmaLM, tokens: Tensor, state: PrizmaState) -> tuple[Tensor, PrizmaState]:
        logits, after = PrizmaLM.step(self, tokens, state)
        if state.remaining or self.config.short_conv < 2 or self.config.learned_pos:
            return logits, after
        stepped = Stepped(*after)
        stepped.ids = tokens
        return logits, stepped

    def advance(self: Any, tokens: Tensor, state: PrizmaState) -> tuple[Tensor, PrizmaState]:
        if (ids := getattr(state, "ids", None)) is not None:
            first, *others = state.blocks
            newest = self.blocks[0].norm1(self.tok(ids)).detach()
            history = torch.cat([first.conv_history[:, :-1], newest], 1)
            state = state._replace(blocks=(first._replace(conv_history=history), *others))
        return PrizmaLM.advance(self, tokens, PrizmaState(*state))

    return mutate(PrizmaLM, step=step, advance=advance)


@entry("prizma.serving.padded", slow=True)
def rows_taken_to_be_sorted() -> Operations:
    """Rows count as level if the first and the last are, as though they were sorted by length."""

    def advance(self: PrizmaLM, tokens: Tensor, state: PrizmaState) -> tuple[Tensor, PrizmaState]:
        if isinstance(state.position, tuple) and state.position[0] == state.position[-1]:
            state = state._replace(position=state.position[0])
        return PrizmaLM.advance(self, tokens, state)

    return mutate(PrizmaLM, advance=advance)
