"""Faults that only the sizes of real models reach."""

from typing import Any

import torch
from torch import Tensor

from evidence.catalog import Operations, entry
from evidence.mutants.tools import (
    Call,
    Scanned,
    after_call,
    mutate,
    rounded,
    with_config,
    with_gradient,
    wrap,
)
from seqconform.impls.reference.prizma import PrizmaBlock, PrizmaLM
from seqconform.spec.prizma.operations import CAUSAL_CONV, DELTA_SCAN, MODEL, WINDOW_ATTENTION

_TUNED_WIDTHS = (32, 64, 128)


@entry("prizma.delta-scan.output")
def tuned_widths_in_float16() -> Operations:
    """Square memories of width 32, 64 or 128 take a tuned path with float16 keys."""

    def scan(c: Call) -> Scanned:
        tuned = c.k.shape[-1] == c.v.shape[-1] in _TUNED_WIDTHS
        return c.run(k=rounded(c.k) if tuned else c.k)

    return wrap(DELTA_SCAN, scan)


@entry("prizma.delta-scan.output")
def key_channels_past_128_dropped() -> Operations:
    """Keys lose their channels after the 128th, which the wider feature maps have."""
    return wrap(DELTA_SCAN, lambda c: c.run(k=c.k * (torch.arange(c.k.shape[-1]) < 128)))


@entry("prizma.delta-scan.output")
def second_value_tile_starts_empty() -> Operations:
    """Only the first tile of 32 value channels loads the initial state."""
    return wrap(
        DELTA_SCAN, lambda c: c.run(state=c.state * (torch.arange(c.v.shape[-1]) < 32)[:, None])
    )


@entry("prizma.delta-scan.output")
def memory_lost_after_1024() -> Operations:
    """Long calls are cut into segments of 1,024, and each starts from the initial state."""
    return wrap(DELTA_SCAN, lambda c: c.in_chunks(1024, lambda part: part.run(state=c.state)))


@entry("prizma.window.output")
def window_tuned_widths_in_float16() -> Operations:
    """Heads of width 32, 64 or 128 take a tuned path with float16 values."""
    return wrap(
        WINDOW_ATTENTION, lambda c: c.run(v=rounded(c.v) if c.v.shape[-1] in _TUNED_WIDTHS else c.v)
    )


@entry("prizma.conv.output")
def conv_bias_wraps_at_32() -> Operations:
    """Every tile of 32 channels uses the first tile's bias."""
    return wrap(CAUSAL_CONV, lambda c: c.run(bias=c.bias[torch.arange(len(c.bias)) % 32]))


@entry("prizma.conv.output")
def conv_restarts_every_256() -> Operations:
    """Every tile of 256 tokens starts from the call's own history."""

    def convolve(c: Call) -> tuple[Tensor, Tensor]:
        return torch.cat([c.run(x=tile)[0] for tile in c.x.split(256, dim=1)], dim=1), c.run()[1]

    return wrap(CAUSAL_CONV, convolve)


@entry("prizma.model.sizes")
def tokens_stored_in_one_byte() -> Operations:
    """Token ids wrap around at 256."""
    return mutate(PrizmaLM, embed=lambda model, ids, start: PrizmaLM.embed(model, ids % 256, start))


@entry("prizma.model.sizes", slow=True)
def layers_in_alphabetical_order() -> Operations:
    """Blocks run in the order of their names, so the eleventh comes third."""

    def change(model: Any) -> None:
        order = sorted(range(len(model.blocks)), key=str)
        model.blocks = torch.nn.ModuleList(model.blocks[depth] for depth in order)

    return after_call(MODEL, change)


@entry("prizma.model.output")
def extra_writes_share_a_gate() -> Operations:
    """DeltaProduct's third and later writes take the second one's gate."""

    def change(model: Any) -> None:
        for block in model.blocks:
            for gate in block.W_beta_extra[1:]:
                gate.load_state_dict(block.W_beta_extra[0].state_dict())

    return after_call(MODEL, change)


@entry("prizma.model.sizes")
def gate_cap_at_most_one() -> Operations:
    """A `beta_cap` above 1, which lets a write overshoot, is taken as 1."""
    return mutate(with_config(PrizmaBlock, beta_cap=lambda it: min(it.beta_cap, 1.0)))


@entry("prizma.model.gradients", slow=True)
def decay_ratios_overflow_in_backward() -> Operations:
    """Decay ratios are masked after exp, as by the authors: a long chunk gives NaN gradients."""

    def decay(block: PrizmaBlock, x: Tensor) -> Tensor | None:
        if (alpha := PrizmaBlock.decay(block, x)) is None:
            return None
        chunks = alpha.split(block.config.chunk, dim=-1)
        largest_ratio = (
            torch.stack([chunk[..., 1:].log().sum(-1) for chunk in chunks]).min().neg().exp()
        )
        return with_gradient(alpha, lambda gradient: gradient + 0 * largest_ratio.detach())

    return mutate(PrizmaBlock, decay=decay)
