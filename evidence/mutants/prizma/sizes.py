"""Faults that need a wide or deep model: many channels, heads, layers or token ids."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from evidence.catalog import Operations, entry
from evidence.mutants.prizma.shared import Advanced
from evidence.mutants.tools import Call, Scanned, after_call, mutate, wrap
from seqconform.impls.packing import Start
from seqconform.impls.reference.prizma import Kernels, PrizmaLM, PrizmaState
from seqconform.impls.reference.prizma.block import PrizmaBlock
from seqconform.impls.reference.prizma.features import Rotation
from seqconform.spec.prizma.config import PrizmaConfig
from seqconform.spec.prizma.operations import CAUSAL_CONV, DELTA_SCAN, FEATURE_MAP, MODEL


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


@entry("prizma.conv.output")
def conv_bias_wraps_at_32() -> Operations:
    """Every tile of 32 channels uses the first tile's bias."""
    return wrap(CAUSAL_CONV, lambda c: c.run(bias=c.bias[torch.arange(len(c.bias)) % 32]))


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


@entry("prizma.delta-scan.output")
def key_channels_past_64_dropped() -> Operations:
    """One tile holds 64 key channels, and a wider key loses the rest."""
    return wrap(DELTA_SCAN, lambda c: c.run(k=c.k * (torch.arange(c.k.shape[-1]) < 64)))


@entry("prizma.delta-scan.output")
def value_tail_dropped() -> Operations:
    """Values wider than one vector of 16 lose the channels after the last whole vector."""

    def scan(c: Call) -> Scanned:
        width = c.v.shape[-1]
        return c.run(v=c.v * (torch.arange(width) < max(width // 16, 1) * 16))

    return wrap(DELTA_SCAN, scan)


@entry("prizma.delta-scan.output")
def ninth_head_reuses_gates() -> Operations:
    """A buffer holds the write gates of eight (row, head) pairs, and later pairs wrap around."""

    def scan(c: Call) -> Scanned:
        gates = c.beta.flatten(0, 1)
        return c.run(beta=gates[torch.arange(len(gates)) % 8].view(c.beta.shape))

    return wrap(DELTA_SCAN, scan)


@entry("prizma.model.sizes")
def token_ids_in_uint16() -> Operations:
    """Ids reach the embedding as uint16, so those from 65,536 on read another token's row."""
    return mutate(
        PrizmaLM, embed=lambda model, ids, start: PrizmaLM.embed(model, ids % 2**16, start)
    )


@entry("prizma.model.sizes", slow=True)
def step_state_table_of_32_layers() -> Operations:
    """`step` stores the memories of 32 layers, so deeper layers never keep a step's write."""

    def step(model: PrizmaLM, tokens: Tensor, state: PrizmaState) -> Advanced:
        logits, after = PrizmaLM.step(model, tokens, state)
        deep = zip(state.blocks[32:], after.blocks[32:], strict=True)
        stale = tuple(new._replace(memory=old.memory) for old, new in deep)
        return logits, after._replace(blocks=after.blocks[:32] + stale)

    return mutate(PrizmaLM, step=step)


@entry("prizma.feature-map.sizes")
def feature_pairs_packed_in_int16() -> Operations:
    """quad2 packs a pair as I·D + J in a saturating int16, which heads wider than 181 overflow."""

    def answer(c: Call) -> Tensor:
        if c.kind != "quad2":
            return c.run()
        width = c.x.shape[-1]
        packed = (c.buffers["feat_I"] * width + c.buffers["feat_J"]).clamp(max=2**15 - 1)
        return c.run(buffers={"feat_I": packed // width, "feat_J": packed % width})

    return wrap(FEATURE_MAP, answer)


@entry("prizma.model.sizes", slow=True)
def decode_read_covers_256_key_channels() -> Operations:
    """The one-token kernel has 256 lanes, so its read leaves out the rest of a wider key."""

    def scan(self: Kernels, q: Tensor, *others: Any) -> Scanned:
        if q.shape[2] == 1:
            q = q * (torch.arange(q.shape[-1], device=q.device) < 256)
        return Kernels.scan(self, q, *others)

    return mutate(Kernels, scan=scan)


@entry("prizma.model.gradients", slow=True)
def conv_bias_repeats_every_1024_channels() -> Operations:
    """The convolution indexes its bias within a block of 1,024 channels, without the offset."""

    def causal_conv(
        self: Kernels, x: Tensor, weight: Tensor, bias: Tensor, history: Tensor
    ) -> tuple[Tensor, Tensor]:
        lanes = torch.arange(len(bias), device=bias.device) % 1024
        return Kernels.causal_conv(self, x, weight, bias[lanes], history)

    return mutate(Kernels, causal_conv=causal_conv)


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


@entry("prizma.model.sizes", slow=True)
def rotary_kernel_covers_128_channels() -> Operations:
    """The rotary kernel has 64 lanes, so in heads wider than 128 the rest are not turned."""

    def rotation(self: PrizmaLM, h: Tensor, start: Start) -> Rotation | None:
        if (turn := PrizmaLM.rotation(self, h, start)) is None:
            return None
        cos, sin = turn
        covered = torch.arange(cos.shape[-1], device=h.device) < 64
        return cos.where(covered, 1.0), sin.where(covered, 0.0)

    return mutate(PrizmaLM, rotation=rotation)


@entry("prizma.model.sizes", slow=True)
def stepped_mlp_split_drops_remainder() -> Operations:
    """In steps, an MLP wider than 4,096 is summed in slabs of 1,024 and loses a partial slab."""

    def whole_slabs(_module: Any, inputs: tuple[Tensor]) -> Tensor:
        (x,) = inputs
        width = x.shape[-1]
        if x.shape[1] > 1 or width <= 4096:
            return x
        return F.pad(x[..., : width - width % 1024], (0, width % 1024))

    def __init__(self: PrizmaBlock, config: PrizmaConfig, kernels: Kernels) -> None:
        PrizmaBlock.__init__(self, config, kernels)
        self.mlp.wo.register_forward_pre_hook(whole_slabs)

    return mutate(PrizmaBlock, __init__=__init__)


@entry("prizma.feature-map.sizes")
def lowrank_factors_fit_one_warp() -> Operations:
    """Low-rank factors are fetched by lane shuffle, so at a rank above 32 their indices wrap."""

    def in_lanes(buffers: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {name: x % 32 if name.endswith("_lr") else x for name, x in buffers.items()}

    return wrap(FEATURE_MAP, lambda c: c.run(buffers=in_lanes(c.buffers)))
