"""Faults in the additive, decoupled, surprise and DeltaProduct scans."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from evidence.catalog import Operations, entry
from evidence.mutants.tools import Call, Scanned, wrap
from seqconform.impls.reference.prizma import Kernels
from seqconform.impls.reference.prizma.scan import token_scan
from seqconform.spec.prizma.operations import (
    ADDITIVE_SCAN,
    DECOUPLED_SCAN,
    PRODUCT_SCAN,
    SURPRISE_SCAN,
)


def with_signal(mode: str, signal: Callable[[Tensor], Tensor]) -> Operations:
    """In one mode, the surprise [B,H] comes from `signal` of the prediction error [B,H,V]."""

    def scan(c: Call) -> Scanned:
        if c.mode != mode:
            return c.run()
        arguments = (c.q, c.k, c.v, c.beta, c.beta_erase, c.alpha, c.state)
        return token_scan(*arguments, lambda error: 1 + signal(error).tanh())

    return wrap(SURPRISE_SCAN, scan)


def _with_gain(c: Call, write: Tensor | float, erase: Tensor | float) -> Scanned:
    gates = (write * c.beta, erase * c.beta_erase)
    return Kernels().decoupled_scan(c.q, c.k, c.v, *gates, c.alpha, c.state)


def _with_noise(draw: Callable[[torch.Size], Tensor]) -> Operations:
    """The random mode's signal comes from `draw` of the shape [B,H,T]."""

    def scan(c: Call) -> Scanned:
        gain = 1 + draw(c.beta.shape).tanh()
        return _with_gain(c, gain, gain) if c.mode == "random" else c.run()

    return wrap(SURPRISE_SCAN, scan)


@entry("prizma.additive-scan.accumulate")
def additive_erases() -> Operations:
    """The additive scan is the delta scan."""
    return wrap(ADDITIVE_SCAN, lambda c: Kernels().delta_scan(**c.arguments))


@entry("prizma.additive-scan.output")
def additive_never_decays() -> Operations:
    """The additive scan leaves out the decay along with the erasing."""
    return wrap(ADDITIVE_SCAN, lambda c: c.run(alpha=None))


@entry("prizma.decoupled-scan.output")
def erase_gate_times_write_gate() -> Operations:
    """The erase gate scales the prediction inside the write: β (v − β_erase α S k)."""
    return wrap(DECOUPLED_SCAN, lambda c: c.run(beta_erase=c.beta * c.beta_erase))


@entry("prizma.decoupled-scan.output")
def closed_write_gate_skips_erasing() -> Operations:
    """A token whose write gate is exactly 0 does not erase either."""
    return wrap(DECOUPLED_SCAN, lambda c: c.run(beta_erase=c.beta_erase * (c.beta != 0)))


@entry("prizma.surprise-scan.output")
def surprise_is_root_mean_square() -> Operations:
    """Surprise is the error's root mean square instead of its length."""
    return with_signal("norm", lambda error: error.norm(dim=-1) / math.sqrt(error.shape[-1]))


@entry("prizma.surprise-scan.output")
def surprise_has_an_epsilon() -> Operations:
    """Surprise is sqrt(‖e‖² + 1e-5), which differs only for small errors."""
    return with_signal("norm", lambda error: (error.square().sum(-1) + 1e-5).sqrt())


@entry("prizma.surprise-scan.output")
def surprise_frozen_per_chunk() -> Operations:
    """Surprise is measured against the memory at the start of each chunk of 16."""

    def chunk(c: Call) -> Scanned:
        predicted = c.alpha.cumprod(-1)[..., None] * (c.k @ c.state.mT)
        gain = 1 + (c.v - predicted).norm(dim=-1).tanh()
        return _with_gain(c, gain, gain)

    return wrap(SURPRISE_SCAN, lambda c: c.in_chunks(16, chunk) if c.mode == "norm" else c.run())


@entry("prizma.surprise-scan.constant")
def constant_surprise_rounded() -> Operations:
    """The constant gain is 1.76 instead of 1 + tanh 1."""
    return with_signal("constant", lambda error: torch.tensor(0.76).atanh())


@entry("prizma.surprise-scan.constant")
def constant_surprise_spares_erasing() -> Operations:
    """The constant gain scales what is written and not what is erased."""
    return wrap(
        SURPRISE_SCAN,
        lambda c: _with_gain(c, 1 + math.tanh(1), 1) if c.mode == "constant" else c.run(),
    )


@entry("prizma.surprise-scan.random")
def random_surprise_signed() -> Operations:
    """The noise keeps its sign, so half of the gains are below 1."""
    return _with_noise(torch.randn)


@entry("prizma.surprise-scan.random")
def random_surprise_uniform() -> Operations:
    """The noise is uniform on [0, 1) instead of half-normal."""
    return _with_noise(torch.rand)


@entry("prizma.surprise-scan.random")
def random_surprise_shared_by_heads() -> Operations:
    """All heads of a token get the same noise."""
    return _with_noise(lambda shape: torch.randn(shape[0], 1, shape[2]).abs())


@entry("prizma.surprise-scan.random")
def random_surprise_spares_erasing() -> Operations:
    """The random gain scales what is written and not what is erased."""

    def scan(c: Call) -> Scanned:
        gain = 1 + torch.randn_like(c.beta).abs().tanh()
        return _with_gain(c, gain, 1) if c.mode == "random" else c.run()

    return wrap(SURPRISE_SCAN, scan)


@entry("prizma.surprise-scan.random")
def random_surprise_once_per_call() -> Operations:
    """All tokens of a head get the same noise."""
    return _with_noise(lambda shape: torch.randn(*shape[:2], 1).abs())


@entry("prizma.surprise-scan.random")
def random_surprise_reseeded() -> Operations:
    """The generator is seeded in every call, so each decoding step gets the same noise."""
    return _with_noise(
        lambda shape: torch.randn(shape, generator=torch.Generator().manual_seed(0)).abs()
    )


@entry("prizma.product-scan.output")
def product_decays_every_sub_step() -> Operations:
    """Every sub-step decays the memory."""

    def scan(c: Call) -> Scanned:
        steps = c.k.shape[3]
        q, alpha = (x.repeat_interleave(steps, dim=2) for x in (c.q, c.alpha))
        k, v, beta = (x.flatten(2, 3) for x in (c.k, c.v, c.beta))
        out, state = Kernels().delta_scan(q, k, v, beta, alpha, c.state)
        return out[:, :, ::steps], state

    return wrap(PRODUCT_SCAN, scan)


@entry("prizma.product-scan.output")
def product_extras_reversed() -> Operations:
    """The sub-steps after the first run in reverse order, which takes three to show."""

    def scan(c: Call) -> Scanned:
        order = [0, *range(c.k.shape[3] - 1, 0, -1)]
        return c.run(k=c.k[:, :, :, order], v=c.v[:, :, :, order], beta=c.beta[..., order])

    return wrap(PRODUCT_SCAN, scan)
