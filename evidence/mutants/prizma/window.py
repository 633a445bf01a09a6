"""Faults in window attention."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from evidence.catalog import Operations, entry
from evidence.mutants.prizma.scan import values_in_storage_order
from evidence.mutants.tools import Call, rounded, wrap
from seqconform.spec.prizma.operations import WINDOW_ATTENTION


def _attention(weigh: Callable[[Tensor, Tensor, int], Tensor]) -> Operations:
    """`weigh(scores, age of each key, window)` gives the weights on the values."""

    def attend(c: Call) -> Tensor:
        position = torch.arange(c.length)
        scores = c.q @ c.k.mT * c.q.shape[-1] ** -0.5
        return weigh(scores, position[:, None] - position, c.window) @ c.v

    return wrap(WINDOW_ATTENTION, attend)


def _masked(scores: Tensor, age: Tensor, window: int) -> Tensor:
    return scores.masked_fill((age < 0) | (age >= window), -torch.inf)


@entry("prizma.window.reach")
def window_one_too_wide() -> Operations:
    """A query sees `window` earlier tokens as well as itself."""
    return wrap(WINDOW_ATTENTION, lambda c: c.run(window=c.window + 1))


@entry("prizma.window.reach")
def window_sees_next_token() -> Operations:
    """The mask's diagonal is off by one, towards the future."""
    return _attention(lambda scores, age, window: _masked(scores, age + 1, window + 1).softmax(-1))


@entry("prizma.window.reach")
def window_limited_to_64() -> Operations:
    """A query reaches back 64 tokens at most, whatever the window."""
    return wrap(WINDOW_ATTENTION, lambda c: c.run(window=min(c.window, 64)))


@entry("prizma.window.reach")
def window_stops_at_tile_edge() -> Operations:
    """No query looks back across a multiple of 128."""
    return wrap(
        WINDOW_ATTENTION,
        lambda c: torch.cat([c.cut(t, t + 128).run() for t in range(0, c.length, 128)], dim=2),
    )


@entry("prizma.window.output")
def window_attends_to_padding() -> Operations:
    """The zeros that pad the first window take part in the softmax."""

    def attend(c: Call) -> Tensor:
        k, v = (F.pad(x, (0, 0, min(c.window, c.length) - 1, 0)) for x in (c.k, c.v))
        return c.run(k=k, v=v)

    return wrap(WINDOW_ATTENTION, attend)


@entry("prizma.window.output")
def window_scale_of_padded_width() -> Operations:
    """The scale comes from the head's width after padding it to a multiple of 8."""

    def attend(c: Call) -> Tensor:
        width = c.q.shape[-1]
        return c.run(q=c.q * (width / (width + -width % 8)) ** 0.5)

    return wrap(WINDOW_ATTENTION, attend)


@entry("prizma.window.large-scores")
def window_mask_is_finite() -> Operations:
    """The mask subtracts 50, which a large score overcomes."""
    return _attention(
        lambda scores, age, window: (scores - 50 * ((age < 0) | (age >= window))).softmax(-1)
    )


@entry("prizma.window.large-scores")
def window_softmax_overflows() -> Operations:
    """The softmax does not subtract the largest score."""
    return _attention(lambda *given: F.normalize(_masked(*given).exp(), p=1, dim=-1, eps=0))


@entry("prizma.window.output")
def window_weights_in_float16() -> Operations:
    """The attention weights are rounded to float16 before they meet the values."""
    return _attention(lambda *given: rounded(_masked(*given).softmax(-1)))


@entry("prizma.window.output")
def window_keys_shared_cyclically() -> Operations:
    """Heads take their keys cyclically from the first two, as if those were shared."""
    return wrap(WINDOW_ATTENTION, lambda c: c.run(k=c.k[:, torch.arange(c.k.shape[1]) % 2]))


@entry("prizma.window.gradients")
def window_normaliser_gets_no_gradient() -> Operations:
    """The backward pass treats the softmax's denominator as a constant."""
    return _attention(
        lambda *given: (_masked(*given) - _masked(*given).logsumexp(-1, True).detach()).exp()
    )


@entry("prizma.window.views")
def window_ignores_strides() -> Operations:
    """Values are read in storage order, as by a kernel that assumes contiguous inputs."""
    return wrap(WINDOW_ATTENTION, values_in_storage_order)
