"""Values that pass through a narrower number format than the run's."""

import torch
from torch import Tensor

from evidence.catalog import Operations, entry
from evidence.mutants.prizma.chunks import narrow_state
from evidence.mutants.prizma.decoding import in_blocks, starts_from
from evidence.mutants.prizma.features import with_quad2
from evidence.mutants.prizma.positions import rotary_angles
from evidence.mutants.prizma.window import masked, with_attention_weights
from evidence.mutants.tools import Call, Scanned, mutate, rounded, with_gradient, wrap
from seqconform.impls.packing import Start, token_positions
from seqconform.impls.reference.prizma import PrizmaLM
from seqconform.impls.reference.prizma.features import Rotation
from seqconform.spec.prizma.config import ROPE_BASE
from seqconform.spec.prizma.operations import (
    CAUSAL_CONV,
    DELTA_SCAN,
    PRODUCT_SCAN,
    WINDOW_ATTENTION,
)


@entry("prizma.delta-scan.output")
def carried_state_in_float16() -> Operations:
    """The memory that passes from one chunk of 64 to the next is stored in float16."""

    def scan(c: Call) -> Scanned:
        return c.in_chunks(
            64,
            lambda part: part.run(state=c.state if part.state is c.state else rounded(part.state)),
        )

    return wrap(DELTA_SCAN, scan)


@entry("prizma.delta-scan.final-state", "prizma.delta-scan.split")
def final_state_in_float16() -> Operations:
    """Only the returned state is rounded to float16."""
    return wrap(DELTA_SCAN, narrow_state)


@entry("prizma.conv.output")
def conv_weights_in_float16() -> Operations:
    """The taps are rounded to float16."""
    return wrap(CAUSAL_CONV, lambda c: c.run(weight=rounded(c.weight)))


@entry("prizma.model.step")
def cached_values_in_float16() -> Operations:
    """The window's cached values are stored in float16."""
    return starts_from(lambda state, _: in_blocks(state, values=rounded))


@entry("prizma.model.step")
def cached_memory_in_float16() -> Operations:
    """The memory is stored in float16 between calls."""
    return starts_from(lambda state, _: in_blocks(state, memory=rounded))


@entry("prizma.feature-map.output")
def monomials_in_bfloat16() -> Operations:
    """quad2's products are rounded to bfloat16."""
    return with_quad2(monomials=lambda x: rounded(x, torch.bfloat16))


@entry("prizma.delta-scan.gradients")
def key_gradient_in_bfloat16() -> Operations:
    """The keys' gradient is stored in bfloat16."""
    return wrap(
        DELTA_SCAN, lambda c: c.run(k=with_gradient(c.k, lambda g: rounded(g, torch.bfloat16)))
    )


@entry("prizma.model.output")
def embedding_in_float16() -> Operations:
    """The embedded tokens are rounded to float16."""
    return mutate(PrizmaLM, embed=lambda *given: rounded(PrizmaLM.embed(*given)))


@entry("prizma.model.output")
def rotary_positions_in_bfloat16() -> Operations:
    """Positions are held in bfloat16, which is exact only up to 256."""
    return rotary_angles(dtype=torch.bfloat16)


@entry("prizma.model.sizes")
def rotary_positions_in_float16() -> Operations:
    """Positions are held in float16, which is exact only up to 2,048."""
    return rotary_angles(dtype=torch.float16)


@entry("prizma.delta-scan.output")
def keys_in_float16() -> Operations:
    """Keys are rounded to float16."""
    return wrap(DELTA_SCAN, lambda c: c.run(k=rounded(c.k)))


@entry("prizma.delta-scan.output")
def log_decay_in_bfloat16() -> Operations:
    """The decay's logarithm is stored in bfloat16."""
    return wrap(DELTA_SCAN, lambda c: c.run(alpha=rounded(c.alpha.log(), torch.bfloat16).exp()))


_TUNED_WIDTHS = (32, 64, 128)


@entry("prizma.delta-scan.output")
def tuned_widths_in_float16() -> Operations:
    """Square memories of width 32, 64 or 128 take a tuned path with float16 keys."""

    def scan(c: Call) -> Scanned:
        tuned = c.k.shape[-1] == c.v.shape[-1] in _TUNED_WIDTHS
        return c.run(k=rounded(c.k) if tuned else c.k)

    return wrap(DELTA_SCAN, scan)


@entry("prizma.window.output")
def window_tuned_widths_in_float16() -> Operations:
    """Heads of width 32, 64 or 128 take a tuned path with float16 values."""
    return wrap(
        WINDOW_ATTENTION, lambda c: c.run(v=rounded(c.v) if c.v.shape[-1] in _TUNED_WIDTHS else c.v)
    )


@entry("prizma.window.output")
def window_weights_in_float16() -> Operations:
    """The attention weights are rounded to float16 before they meet the values."""
    return with_attention_weights(lambda *given: rounded(masked(*given).softmax(-1)))


@entry("prizma.product-scan.output")
def product_values_in_float16() -> Operations:
    """The stacked values of the sub-steps are stored in float16."""
    return wrap(PRODUCT_SCAN, lambda c: c.run(v=rounded(c.v)))


@entry("prizma.model.gradients", slow=True)
def rope_positions_held_in_float16() -> Operations:
    """Position ids are float16, so past 2,048 neighbouring tokens share a rotation."""

    def rotation(self: PrizmaLM, h: Tensor, start: Start) -> Rotation | None:
        if not self.config.rope:
            return None
        width = self.config.d_h
        pairs = torch.arange(0, width, 2, dtype=torch.float64, device=h.device)
        positions = token_positions(start, h.shape[1], h.device).half()
        angles = positions.double()[:, None] * ROPE_BASE ** (-pairs / width)
        return angles.cos().to(h.dtype), angles.sin().to(h.dtype)

    return mutate(PrizmaLM, rotation=rotation)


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
