"""Faults in the chunked form: its masks, its decays, its solve and its last chunk."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from evidence.catalog import Operations, entry
from evidence.mutants.tools import Call, Scanned, wrap
from seqconform.spec.gdn.operations import SCAN

CHUNK = 64


def _gaps(total: Tensor) -> Tensor:
    """Running log decays [..., C] to [..., C, C]: the log decay from token j to token i."""
    return (total[..., :, None] - total[..., None, :]).float()


def _solved(overlaps: Tensor, errors: Tensor) -> Tensor:
    return torch.linalg.solve_triangular(overlaps, errors, upper=False, unitriangular=True)


def scan_one_chunk(
    c: Call,
    summed: Callable[[Tensor], Tensor] = lambda log_decay: log_decay.double().cumsum(-1),
    faded: Callable[[Tensor], Tensor] = lambda gaps: gaps.tril().exp().tril(),
    solved: Callable[[Tensor, Tensor], Tensor] = _solved,
) -> Scanned:
    """All of the call's tokens as one chunk. With the defaults it is right."""
    group = c.v.shape[2] // c.k.shape[2]
    q, k = (x.float().transpose(1, 2).repeat_interleave(group, 1) for x in (c.q, c.k))
    total, beta = summed(c.log_decay.mT), c.beta.mT[..., None]
    left, entered = faded(_gaps(total)), total.float().exp()[..., None]
    errors = c.v.transpose(1, 2) - entered * k @ c.state
    writes = solved((beta * k @ k.mT * left).tril(-1), beta * errors)
    out = (entered * q @ c.state + q @ k.mT * left @ writes) * q.shape[-1] ** -0.5
    state = entered[:, :, -1:] * c.state + k.mT * left[:, :, -1:] @ writes
    return out.transpose(1, 2).to(c.v.dtype), state


def chunked(**faults: Any) -> Operations:
    return wrap(SCAN, lambda c: c.in_chunks(CHUNK, functools.partial(scan_one_chunk, **faults)))


@entry("gdn.scan.strong-decay")
def exponentiates_before_masking() -> Operations:
    """Decays are exponentiated and then multiplied by the mask: 46 tokens at −2 give NaN."""
    return chunked(faded=lambda gaps: gaps.exp() * torch.ones_like(gaps).tril())


@entry("gdn.scan.strong-decay")
def running_decay_clamped() -> Operations:
    """A chunk's running log decay stops at −80, and its later tokens forget nothing."""
    return chunked(summed=lambda log_decay: log_decay.double().cumsum(-1).clamp(min=-80))


@entry("gdn.scan.output")
def inverse_by_repeated_squaring() -> Operations:
    """The solve is (1 − L)(1 + L²)(1 + L⁴)…, which cancels ruinously when keys are alike."""

    def solved(overlaps: Tensor, errors: Tensor) -> Tensor:
        power = -overlaps
        for _ in range(6):
            errors, power = errors + power @ errors, power @ power
        return errors

    return chunked(solved=solved)


@entry("gdn.scan.causal", dtypes=("bfloat16", "float16"))
def future_hidden_by_infinite_power() -> Operations:
    """The mask is a decay to an infinite power, which hides nothing if 16 bits round it to 1."""

    def chunk(c: Call) -> Scanned:
        decay = c.log_decay.detach().mT.exp().clamp(max=1 - 2**-20).to(c.v.dtype)
        hidden = (decay**torch.inf)[..., None, :].expand(-1, -1, c.length, -1)
        return scan_one_chunk(c, faded=lambda gaps: gaps.tril().exp().tril() + hidden.triu(1))

    return wrap(SCAN, lambda c: c.in_chunks(CHUNK, chunk))


@entry("gdn.scan.causal", "gdn.scan.output")
def later_chunks_read_updated_state() -> Operations:
    """From the third chunk on, reads start from the memory that leaves their chunk."""

    def chunk(c: Call) -> Scanned:
        _, state = c.run()
        return c.run(state=state)[0], state

    def scan(c: Call) -> Scanned:
        if c.length <= 2 * CHUNK:
            return c.run()
        early, state = c.cut(0, 2 * CHUNK).run()
        late, state = c.cut(2 * CHUNK, c.length).but(state=state).in_chunks(CHUNK, chunk)
        return torch.cat([early, late], 1), state

    return wrap(SCAN, scan)


@entry("gdn.scan.output")
def carried_state_divided_per_channel() -> Operations:
    """Between chunks, a value channel that exceeds 100 is scaled down and never scaled back."""

    def scan(c: Call) -> Scanned:
        def chunk(part: Call) -> Scanned:
            divisor = (part.state.detach().abs().amax(2, keepdim=True) / 100).clamp(min=1)
            return part.run(state=part.state if part.state is c.state else part.state / divisor)

        return c.in_chunks(CHUNK, chunk)

    return wrap(SCAN, scan)


@entry("gdn.scan.final-state")
def short_tail_skips_state_decay() -> Operations:
    """After whole chunks, a tail of under 16 tokens leaves the older memory undecayed."""

    def scan(c: Call) -> Scanned:
        (out, state), tail = c.run(), c.length % CHUNK
        if c.length < CHUNK or not 0 < tail < 16:
            return out, state
        lost = 1 - c.log_decay[:, -tail:].sum(1).exp()
        return out, state + lost[..., None, None] * c.cut(0, c.length - tail).run()[1]

    return wrap(SCAN, scan)


@entry("gdn.scan.final-state")
def aligned_length_returns_earlier_state() -> Operations:
    """With four or more whole chunks and no tail, the state is that before the last chunk."""

    def scan(c: Call) -> Scanned:
        if c.length < 4 * CHUNK or c.length % CHUNK:
            return c.run()
        return c.run()[0], c.cut(0, c.length - CHUNK).run()[1]

    return wrap(SCAN, scan)
