"""Faults in the causal convolution."""

from collections.abc import Callable

import torch
from torch import Tensor

from evidence.catalog import Operations, entry
from evidence.mutants.tools import Call, wrap
from seqconform.spec.prizma.operations import CAUSAL_CONV


def with_history(history: Callable[[Call], Tensor]) -> Operations:
    """The activations are right, and only the returned history is not."""
    return wrap(CAUSAL_CONV, lambda c: (c.run()[0], history(c)))


@entry("prizma.conv.output")
def conv_taps_reversed() -> Operations:
    """The first tap meets the current token, as in a true convolution."""
    return wrap(CAUSAL_CONV, lambda c: c.run(weight=c.weight.flip(-1)))


@entry("prizma.conv.output")
def conv_looks_ahead() -> Operations:
    """The activations are taken one token late, so each sees the next input."""

    def convolve(c: Call) -> tuple[Tensor, Tensor]:
        late = c.run(x=torch.cat([c.x, c.x[:, -1:]], dim=1))[0][:, 1:]
        return late, c.run()[1]

    return wrap(CAUSAL_CONV, convolve)


@entry("prizma.conv.output")
def conv_limited_to_four_taps() -> Operations:
    """Only the newest four taps are applied."""
    return wrap(
        CAUSAL_CONV,
        lambda c: c.run(weight=c.weight * (torch.arange(c.weight.shape[-1]).flip(0) < 4)),
    )


@entry("prizma.conv.split")
def conv_history_only_in_steps() -> Operations:
    """Calls of more than one token pad with zeros instead of the history."""
    return wrap(CAUSAL_CONV, lambda c: c.run(history=c.history * (c.x.shape[1] == 1)))


@entry("prizma.conv.history", "prizma.conv.split")
def conv_short_piece_drops_history() -> Operations:
    """After a piece shorter than the history, yet not a step, zeros fill the older rows."""
    return with_history(lambda c: c.run(history=c.history * (c.x.shape[1] == 1))[1])


@entry("prizma.conv.history")
def conv_single_tap_keeps_everything() -> Operations:
    """With one tap, the slice [−0:] keeps every input as history."""
    return with_history(lambda c: torch.cat([c.history, c.x], dim=1)[:, -c.history.shape[1] :])


@entry("prizma.conv.output")
def conv_silu_overflows() -> Operations:
    """SiLU is computed as x eˣ / (1 + eˣ), which is NaN above 88."""

    def convolve(c: Call) -> tuple[Tensor, Tensor]:
        out, history = c.run()
        return out.where(out.exp().isfinite(), torch.nan), history

    return wrap(CAUSAL_CONV, convolve)
