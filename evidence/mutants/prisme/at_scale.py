"""Faults that need a size of production: each is right on small inputs."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from evidence.catalog import Operations, entry
from evidence.mutants.tools import Call, after_call, mutate, with_gradient, wrap
from seqconform.impls.reference.prisme import catalog
from seqconform.impls.reference.prisme.backbone import Attention, Backbone
from seqconform.impls.reference.prisme.bank import Bank
from seqconform.impls.reference.prisme.controller import Controller
from seqconform.impls.reference.prisme.layers import Cache, attend
from seqconform.spec.prisme.config import RMS_EPSILON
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
def split_decoding_averages_partitions() -> Operations:
    """Past 4,096 keys a lone query reads in partitions, and averages them without their masses."""

    def attend_(self: Attention, q: Tensor, cache: Cache) -> Tensor:
        if q.shape[1] > 1 or cache.length <= 4096:
            return Attention.attend(self, q, cache)
        keys, values = (self.spread(x).split(4096, 1) for x in (cache.keys, cache.values))
        reads = [attend(q, k, v, self.config.n_heads) for k, v in zip(keys, values, strict=True)]
        return torch.stack(reads).mean(0)

    return mutate(Attention, attend=attend_)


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


@entry("prisme.model.gradient", slow=True)
def head_backward_drops_last_vocabulary_chunk() -> Operations:
    """Past 32,768 ids the head's backward pass runs in chunks, and skips a partial last one."""

    def whole_chunks(gradient: Tensor) -> Tensor:
        vocab = gradient.shape[-1]
        covered = vocab if vocab <= 32_768 else vocab - vocab % 32_768
        return gradient * (torch.arange(vocab, device=gradient.device) < covered)

    return mutate(
        Backbone, head=lambda self, h: with_gradient(Backbone.head(self, h), whole_chunks)
    )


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


@entry("prisme.editor.gradient")
def bank_gradient_for_2048_rows() -> Operations:
    """The backward pass has room for 2,048 rows of the bank, so later keys get no gradient."""

    def first_rows(gradient: Tensor) -> Tensor:
        return gradient * (torch.arange(gradient.shape[1], device=gradient.device) < 2048)[:, None]

    def answer(c: Call) -> Tensor:
        return c.run(keys=with_gradient(c.keys, first_rows))

    return wrap(EDIT, answer)
