"""Faults that were reported against public implementations, re-created around `reference`."""

from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from evidence.catalog import Operations, entry
from evidence.mutants.tools import Call, Scanned, mutate, with_gradient, wrap
from seqconform.impls.reference.prizma import BlockState, PrizmaLM, PrizmaState
from seqconform.spec.prizma.operations import CAUSAL_CONV, DELTA_SCAN, WINDOW_ATTENTION

Advanced = tuple[Tensor, PrizmaState]


@entry("prizma.serving.requests")
def piece_after_wrapped_ring() -> Operations:
    """Once steps have wrapped the window's ring, a piece of several tokens loses its older part.

    https://github.com/ollama/ollama/pull/15591
    """
    # By a state's first keys: the steps that have overwritten a place since the ring was in order.
    turns: Any = WeakIdKeyDictionary()

    def newest(block: BlockState, count: int) -> BlockState:
        rows = {name: getattr(block, name)[:, :, -count:] for name in ("keys", "values")}
        return block._replace(**rows)

    def extend(model: PrizmaLM, tokens: Tensor, state: PrizmaState) -> Advanced:
        window, turned = model.config.window, turns.get(state.blocks[0].keys, 0)
        if tokens.shape[1] == 1:
            logits, after = PrizmaLM.extend(model, tokens, state)
            turns[after.blocks[0].keys] = turned + (state.position >= window)
            return logits, after
        if cursor := turned % window:
            state = state._replace(blocks=tuple(newest(block, cursor) for block in state.blocks))
        return PrizmaLM.extend(model, tokens, state)

    return mutate(PrizmaLM, extend=extend)


def _gathered(x: Tensor, offsets: Tensor) -> Tensor:
    """The elements at `offsets` from the start of x. Memory outside its storage reads as 0."""
    size = x.untyped_storage().nbytes() // x.element_size()
    places = offsets + int(x.storage_offset())
    found = x.detach().as_strided((size,), (1,), 0)[places.clamp(0, size - 1)]
    return found.masked_fill((places < 0) | (places >= size), 0)


@entry("prizma.conv.gradients")
def conv_backward_assumes_contiguous() -> Operations:
    """The convolution's backward pass ignores the strides of the incoming gradient.

    https://github.com/fla-org/flash-linear-attention/pull/871
    """

    def as_contiguous(gradient: Tensor) -> Tensor:
        offsets = torch.arange(gradient.numel(), device=gradient.device)
        return _gathered(gradient, offsets.view(gradient.shape))

    def answer(c: Call) -> tuple[Tensor, Tensor]:
        out, history = c.run()
        return with_gradient(out, as_contiguous), history

    return wrap(CAUSAL_CONV, answer)


@entry("prizma.delta-scan.sizes")
def scan_drops_odd_key_tile() -> Operations:
    """Keys of 96, 160, 192 and other multiples of 32 lose what lies beyond a power of two.

    The tiled path takes every multiple of 32, but halves the width in a reduction that suits only
    powers of two. Other widths take a general path.

    https://github.com/QwenLM/FlashQLA/pull/24
    """

    def answer(c: Call) -> Scanned:
        width = c.k.shape[-1]
        if width % 32:
            return c.run()
        covered = torch.arange(width, device=c.k.device) < 2 ** (width.bit_length() - 1)
        return c.run(q=c.q * covered)

    return wrap(DELTA_SCAN, answer)


@entry("prizma.conv.views", deep=True)
def conv_offsets_in_int32() -> Operations:
    """Offsets from the inputs' strides are int32, and wrap in a view that spans 2^31 elements.

    https://github.com/Dao-AILab/causal-conv1d/pull/114
    """

    def loaded(x: Tensor) -> Tensor:
        axes = list(zip(x.shape, x.stride(), strict=True))
        if not x.numel() or sum((size - 1) * stride for size, stride in axes) < 2**31:
            return x
        offsets = torch.zeros((), dtype=torch.int64, device=x.device)
        for size, stride in axes:
            offsets = offsets[..., None] + stride * torch.arange(size, device=x.device)
        wrapped = (offsets + 2**31) % 2**32 - 2**31
        return torch.where(wrapped == offsets, x, _gathered(x, wrapped))

    def answer(c: Call) -> Any:
        return c.run(**{name: loaded(x) for name, x in c.arguments.items()})

    return wrap(CAUSAL_CONV, answer)


@entry("prizma.window.sizes", dtypes=("float16",))
def window_sum_overflows_float16() -> Operations:
    """Given float16, attention holds its sum in float16 before it divides by the weights' total.

    https://github.com/ggml-org/llama.cpp/pull/17746
    """

    def answer(c: Call) -> Tensor:
        out = c.run()
        if c.v.dtype != torch.float16:
            return out
        time = torch.arange(c.length, device=out.device)
        age = time[:, None] - time
        scores = c.q.detach().float() @ c.k.detach().float().mT * c.q.shape[-1] ** -0.5
        scores = scores.masked_fill((age < 0) | (age >= c.window), -torch.inf)
        total = (scores - scores.amax(-1, keepdim=True)).exp().sum(-1, keepdim=True)
        unnormalised = (out.detach() * total).half()
        return torch.where(unnormalised.isinf(), unnormalised, out)

    return wrap(WINDOW_ATTENTION, answer)


@entry("prizma.serving.select")
def beams_keep_their_old_memory() -> Operations:
    """`select` reorders the attention cache, but leaves each recurrent memory in its old row.

    https://github.com/huggingface/transformers/issues/46612
    """

    def select(model: PrizmaLM, state: Any, rows: Tensor) -> Any:
        after = PrizmaLM.select(model, state, rows)
        if not isinstance(state, PrizmaState) or len(rows) != len(state.blocks[0].memory):
            return after
        pairs = zip(state.blocks, after.blocks, strict=True)
        return after._replace(blocks=tuple(new._replace(memory=old.memory) for old, new in pairs))

    return mutate(PrizmaLM, select=select)
