"""Faults on one path of a dispatcher: for one token, one head size or a size of production."""

import itertools

import torch

from evidence.catalog import Operations, entry
from evidence.mutants.tools import Call, Scanned, wrap, wrap_when
from seqconform.spec.gdn.operations import SCAN


@entry("gdn.scan.scale")
def wrong_scale_at_k_128() -> Operations:
    """The kernel for K = 128 has the scale of the one for K = 64."""
    return wrap_when(SCAN, lambda c: c.k.shape[-1] == 128, lambda c: c.run(q=c.q.float() * 2**0.5))


@entry("gdn.scan.scale")
def step_scale_from_padded_width() -> Operations:
    """A one-token call pads a K above 64 to a power of two, and takes its scale from that."""

    def step(c: Call) -> Scanned:
        width = c.k.shape[-1]
        return c.run(q=c.q.float() * (width / 2 ** (width - 1).bit_length()) ** 0.5)

    return wrap_when(SCAN, lambda c: c.length == 1 and c.k.shape[-1] > 64, step)


@entry("gdn.scan.large-beta")
def step_clamps_beta() -> Operations:
    """A one-token call clamps beta to 1."""
    return wrap_when(SCAN, lambda c: c.length == 1, lambda c: c.run(beta=c.beta.clamp(max=1)))


@entry("gdn.scan.initial-state", "gdn.scan.split")
def short_continuation_starts_from_zero() -> Operations:
    """The path for 2 to 8 tokens, which checks drafted tokens, ignores the given state."""
    return wrap_when(SCAN, lambda c: 2 <= c.length <= 8, lambda c: c.run(state=0 * c.state))


@entry("gdn.scan.sizes")
def square_step_transposes_state() -> Operations:
    """The one-token kernel for K = V = 128 takes the state as [V,K], and returns it so."""

    def step(c: Call) -> Scanned:
        out, state = c.run(state=c.state.mT)
        return out, state.mT

    return wrap_when(SCAN, lambda c: c.length == 1 and c.state.shape[2:] == (128, 128), step)


@entry("gdn.scan.rows")
def grouped_step_reads_first_rows_decay() -> Operations:
    """With grouped heads, a one-token call gives every row the first row's decay."""
    return wrap_when(
        SCAN,
        lambda c: c.length == 1 and c.v.shape[2] > c.k.shape[2],
        lambda c: c.run(log_decay=c.log_decay[:1].expand_as(c.beta)),
    )


@entry("gdn.scan.output")
def gate_layout_guessed_from_shape() -> Operations:
    """Where T equals G, from 4 up, beta is taken to have its heads before its tokens."""
    return wrap_when(SCAN, lambda c: c.length == c.v.shape[2] >= 4, lambda c: c.run(beta=c.beta.mT))


@entry("gdn.scan.grouped-heads")
def group_found_by_shift() -> Operations:
    """From 16 value heads up, a shift finds the key head: wrong in groups of 3, 5, 6 or 7."""

    def scan(c: Call) -> Scanned:
        values, keys = c.v.shape[2], c.k.shape[2]
        heads = (torch.arange(values) >> ((values // keys).bit_length() - 1)) % keys
        return c.run(q=c.q[:, :, heads], k=c.k[:, :, heads])

    return wrap_when(SCAN, lambda c: c.v.shape[2] >= 16, scan)


@entry("gdn.scan.sizes")
def key_tiles_miss_three_widths() -> Operations:
    """At K = 96, 160 and 192, the last 32 key channels are never written."""
    return wrap_when(
        SCAN,
        lambda c: c.k.shape[-1] in (96, 160, 192),
        lambda c: c.run(k=torch.cat([c.k[..., :-32], 0 * c.k[..., -32:]], -1)),
    )


@entry("gdn.scan.sizes")
def wide_state_hand_over_loses_a_tile() -> Operations:
    """With K and V both above 128, the state's far corner is dropped between chunks of 64."""

    def scan(c: Call) -> Scanned:
        kept = torch.ones_like(c.state)
        kept[..., 128:, 128:] = 0
        return c.in_chunks(64, lambda p: p.run(state=p.state * (1 if p.state is c.state else kept)))

    return wrap_when(SCAN, lambda c: min(c.state.shape[2:]) > 128, scan)


@entry("gdn.scan.long-memory")
def second_half_warms_up_from_zero() -> Operations:
    """From 4,096 tokens, the halves run in parallel. The second recalls only 1,024 tokens."""

    def scan(c: Call) -> Scanned:
        half = c.length // 2
        late, state = c.cut(half - 1024, c.length).run(state=0 * c.state)
        return torch.cat([c.cut(0, half).run()[0], late[:, 1024:]], 1), state

    return wrap_when(SCAN, lambda c: c.length >= 4096, scan)


@entry("gdn.scan.sizes")
def step_grid_of_1024_memories() -> Operations:
    """A one-token call stores 1,024 memories. Where B·G is more, the rest stay as they were."""

    def step(c: Call) -> Scanned:
        out, state = c.run()
        stored = torch.cat([state.flatten(0, 1)[:1024], c.state.flatten(0, 1)[1024:]])
        return out, stored.view_as(state)

    return wrap_when(SCAN, lambda c: c.length == 1, step)


@entry("gdn.scan.sizes")
def race_spoils_a_rare_read() -> Operations:
    """Of calls with 65,536 results or more, every third has one read stale: a missing barrier."""
    calls = itertools.count(1)

    def scan(c: Call) -> Scanned:
        out, state = c.run()
        if out.numel() >= 2**16 and next(calls) % 3 == 0:
            out = out.clone()
            out[-1, c.length // 2, -1] = 0
        return out, state

    return wrap(SCAN, scan)


@entry("gdn.scan.views", deep=True)
def value_offsets_wrap_at_32_bits() -> Operations:
    """Values that lie 2³¹ elements or more into a view are read as zeros."""

    def scan(c: Call) -> Scanned:
        steps = [torch.arange(n) * step for n, step in zip(c.v.shape, c.v.stride(), strict=True)]
        place = sum(torch.meshgrid(*steps, indexing="ij"))
        return c.run(v=c.v * torch.as_tensor(place < 2**31, device=c.v.device))

    return wrap_when(SCAN, lambda c: not c.v.is_contiguous(), scan)
