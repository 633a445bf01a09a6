"""Faults in window attention."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from evidence.catalog import Operations, entry
from evidence.mutants.tools import Call, wrap
from seqconform.spec.prizma.operations import WINDOW_ATTENTION


def with_attention_weights(weigh: Callable[[Tensor, Tensor, int], Tensor]) -> Operations:
    """`weigh(scores, age of each key, window)` gives the weights on the values."""

    def attend(c: Call) -> Tensor:
        position = torch.arange(c.length)
        scores = c.q @ c.k.mT * c.q.shape[-1] ** -0.5
        return weigh(scores, position[:, None] - position, c.window) @ c.v

    return wrap(WINDOW_ATTENTION, attend)


def masked(scores: Tensor, age: Tensor, window: int) -> Tensor:
    return scores.masked_fill((age < 0) | (age >= window), -torch.inf)


@entry("prizma.window.reach")
def window_one_too_wide() -> Operations:
    """A query sees `window` earlier tokens as well as itself."""
    return wrap(WINDOW_ATTENTION, lambda c: c.run(window=c.window + 1))


@entry("prizma.window.reach")
def window_sees_next_token() -> Operations:
    """The mask's diagonal is off by one, towards the future."""
    return with_attention_weights(
        lambda scores, age, window: masked(scores, age + 1, window + 1).softmax(-1)
    )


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
    return with_attention_weights(
        lambda scores, age, window: (scores - 50 * ((age < 0) | (age >= window))).softmax(-1)
    )


@entry("prizma.window.large-scores")
def window_softmax_overflows() -> Operations:
    """The softmax does not subtract the largest score."""
    return with_attention_weights(
        lambda *given: F.normalize(masked(*given).exp(), p=1, dim=-1, eps=0)
    )


@entry("prizma.window.output")
def window_keys_shared_cyclically() -> Operations:
    """Heads take their keys cyclically from the first two, as if those were shared."""
    return wrap(WINDOW_ATTENTION, lambda c: c.run(k=c.k[:, torch.arange(c.k.shape[1]) % 2]))
