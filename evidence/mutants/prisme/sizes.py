"""Faults that need a wide or deep model: many channels, heads, layers or token ids."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from evidence.catalog import Operations, entry
from evidence.mutants.tools import Call, after_call, mutate, with_output, wrap
from seqconform.impls.reference.prisme import catalog
from seqconform.impls.reference.prisme.backbone import Attention, Backbone
from seqconform.impls.reference.prisme.bank import Bank
from seqconform.impls.reference.prisme.controller import Controller
from seqconform.impls.reference.prisme.editor import Editor
from seqconform.impls.reference.prisme.layers import Cache
from seqconform.impls.reference.prisme.readout import Readout
from seqconform.spec.prisme.config import RMS_EPSILON, PrismeConfig
from seqconform.spec.prisme.operations import BACKBONE, CONTROLLER, EDIT, MODEL


@entry("prisme.model.sizes", slow=True)
def layers_sorted_as_text() -> Operations:
    """The loader sorts layers by name, so from 11 layers on, layer 10 runs before layer 2."""

    def reorder(model: Any) -> None:
        layers = model.backbone.layers
        in_order = sorted(range(len(layers)), key=str)
        model.backbone.layers = nn.ModuleList(layers[index] for index in in_order)

    return after_call(MODEL, reorder)


@entry("prisme.backbone.sizes")
def split_mlp_drops_remainder() -> Operations:
    """An MLP wider than 4,096 is summed in whole splits of 1,024, without the remainder."""

    def trimmed(weights: Mapping[str, Tensor], width: int) -> dict[str, Tensor]:
        covered = width if width <= 4096 else width - width % 1024
        return {
            name: it * (torch.arange(width, device=it.device) < covered)
            if name.endswith("down_proj.weight")
            else it
            for name, it in weights.items()
        }

    return wrap(BACKBONE, lambda c: c.run(weights=trimmed(c.weights, c.config["d_ff"])))


@entry("prisme.model.sizes", slow=True)
def decoding_serves_16_heads_per_group() -> Operations:
    """Decoding packs a group's query heads into one tile of 16, and any further ones read 0."""

    def attend_(self: Attention, q: Tensor, cache: Cache) -> Tensor:
        read, config = Attention.attend(self, q, cache), self.config
        if q.shape[1] > 1:
            return read
        head = torch.arange(config.d_model, device=q.device) // config.head_dim
        return read * (head % (config.n_heads // config.n_kv_heads) < 16)

    return mutate(Attention, attend=attend_)


@entry("prisme.model.sizes", slow=True)
def bank_norm_sums_1024_channels() -> Operations:
    """The bank's norm sums one block of 1,024 channels, too few for a wider residual stream."""

    def project(self: Bank, hidden: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        width = hidden.shape[-1]
        if width <= 1024:
            return Bank.project(self, hidden)
        square = hidden[..., :1024].float().square().sum(-1, keepdim=True) / width
        normed = (hidden * torch.rsqrt(square + RMS_EPSILON)).to(hidden.dtype) * self.norm.weight
        return self.k_proj(normed), self.v_proj(normed), self.z_proj(normed)

    return mutate(Bank, project=project)


@entry("prisme.controller.sizes")
def backbone_cost_in_int32() -> Operations:
    """The backbone's multiply-adds are counted in int32, which wraps from about 2B parameters."""

    def costs(self: Controller, positions: Tensor) -> Tensor:
        config, d = self.config, self.config.d_model
        layer = 2 * d * (d + config.n_kv_heads * config.head_dim) + 3 * d * config.d_ff
        count = config.n_layers * (layer + 2 * d * (positions.long() + 1)) + config.vocab * d
        wrapped = (count + 2**31) % 2**32 - 2**31
        factor = (count.double() / wrapped)[..., None].expand(*count.shape, catalog.EDITS)
        return Controller.costs(self, positions) * factor

    return mutate(Controller, CONTROLLER, costs=costs)


@entry("prisme.model.sizes", slow=True)
def token_ids_staged_as_uint16() -> Operations:
    """Token ids pass through a 16-bit buffer, so those from 65,536 on wrap round."""

    def advance(self: Backbone, tokens: Tensor, caches: tuple[Cache, ...]) -> Any:
        return Backbone.advance(self, tokens & 0xFFFF, caches)

    return mutate(Backbone, advance=advance)


@entry("prisme.model.sizes", slow=True)
def decode_packs_eight_query_heads_per_kv_head() -> Operations:
    """A step gives each KV head one tile of 8 query heads, and a larger group's others stay 0."""

    def attend(self: Attention, q: Tensor, cache: Cache) -> Tensor:
        out, config = Attention.attend(self, q, cache), self.config
        if q.shape[1] > 1:
            return out
        heads = torch.arange(config.d_model, device=q.device) // config.head_dim
        return out * (heads % (config.n_heads // config.n_kv_heads) < 8)

    return mutate(Attention, attend=attend)


@entry("prisme.model.sizes")
def correction_of_512() -> Operations:
    """In the model, the correction loses its channels from the 513th on."""
    return mutate(with_output(Readout, "out_proj", lambda x: x * (torch.arange(x.shape[-1]) < 512)))


@entry("prisme.editor.equations")
def cross_heads_of_64() -> Operations:
    """The cross-attention's scores ignore a head's channels from the 65th on."""

    def edit(c: Call) -> Tensor:
        channel = torch.arange(c.keys.shape[-1], device=c.keys.device)
        return c.run(keys=c.keys * (channel % (len(channel) // c.config["workspace_heads"]) < 64))

    return wrap(EDIT, edit)


@entry("prisme.editor.equations")
def workspace_of_128() -> Operations:
    """The clip's RMS is taken over the first 128 channels, which is half of the smallest preset."""
    return mutate(
        Editor,
        EDIT,
        MODEL,
        magnitude=lambda self, change: Editor.magnitude(self, change[..., :128]),
    )


@entry("prisme.backbone.sizes")
def hidden_of_512() -> Operations:
    """The SwiGLU drops its hidden units from the 513th on."""
    return mutate(
        with_output(
            Backbone,
            "layers.0.mlp.up_proj",
            lambda x: x * (torch.arange(x.shape[-1], device=x.device) < 512),
        ),
        BACKBONE,
        MODEL,
    )


@entry("prisme.backbone.equations")
def byte_tokens() -> Operations:
    """Token ids pass through 8 bits."""
    return mutate(
        Backbone,
        BACKBONE,
        MODEL,
        advance=lambda self, tokens, caches: Backbone.advance(self, tokens % 256, caches),
    )


@entry("prisme.backbone.sizes")
def layers_in_text_order() -> Operations:
    """The layers are sorted by name, so that layer 10 runs before layer 2."""

    def backbone(c: Call) -> Tensor:
        order = sorted(map(str, range(c.config["n_layers"])))

        def moved(name: str) -> str:
            parts = name.split(".")
            return (
                ".".join((*parts[:2], str(order.index(parts[2])), *parts[3:]))
                if parts[1] == "layers"
                else name
            )

        return c.run(weights={moved(name): it for name, it in c.weights.items()})

    return wrap(BACKBONE, backbone)


@entry("prisme.model.sizes", slow=True)
def decode_packs_eight_queries_per_kv_head() -> Operations:
    """A step packs 8 query heads per key head, so in larger groups the rest repeat the first 8."""

    def attend(self: Attention, q: Tensor, cache: Cache) -> Tensor:
        if q.shape[1] == 1 and cache.length > 1:
            grouped = q.unflatten(-1, (self.config.n_kv_heads, -1, self.config.head_dim))
            q = grouped[..., torch.arange(grouped.shape[-2]) % 8, :].flatten(-3)
        return Attention.attend(self, q, cache)

    return mutate(Attention, attend=attend)


@entry("prisme.model.sizes", slow=True)
def cache_table_holds_twenty_layers() -> Operations:
    """Caches lie in slabs of 20 layers, and decoding reads deeper layers from the first slab."""

    def advance(self: Backbone, tokens: Tensor, caches: tuple[Cache, ...]) -> Any:
        return Backbone.advance(self, tokens, tuple(caches[i % 20] for i in range(len(caches))))

    return mutate(Backbone, advance=advance)


@entry("prisme.editor.sizes")
def slot_attention_launches_eight_heads() -> Operations:
    """Attention over the slots runs at most 8 heads, and leaves the others' reads at zero."""

    def __init__(self: Editor, config: PrismeConfig) -> None:
        Editor.__init__(self, config)
        width = config.workspace_width
        written = min(width, 8 * width // config.workspace_heads)
        self.slot_attn.o_proj.register_forward_pre_hook(
            lambda _module, inputs: F.pad(inputs[0][..., :written], (0, width - written))
        )

    return mutate(Editor, EDIT, __init__=__init__)
