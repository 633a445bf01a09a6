"""Runs every block and the head in one native call, for when no gradient is wanted."""

import functools
import math
import struct
from itertools import chain
from operator import attrgetter

import torch
from torch import Tensor

from seqconform.impls.compiled.checks import check_indices, require_shape
from seqconform.impls.compiled.prizma.library import MODEL_LIBRARY
from seqconform.impls.compiled.weight_table import WeightTable, addresses
from seqconform.impls.packing import Packing
from seqconform.impls.reference.prizma import BlockState
from seqconform.impls.reference.prizma.features import Rotation
from seqconform.spec.prizma.config import L2_EPSILON, RMS_EPSILON, PrizmaConfig
from seqconform.spec.prizma.weights import weight_layout

ROWS_PER_THREAD = 512  # in one call: more would push its activations out of the cache
SHORTEST_PIECE = 32  # tokens: each call loads and stores every memory
_LONGEST_WINDOW = 2**31
_FORM = attrgetter("shape", "dtype", "is_cpu")


def _block_fields(config: PrizmaConfig) -> list[str | None]:
    """The fields of `Weights` in layout.h, in order. Names that the config lacks become null."""
    one_write, from_input = config.n_delta == 1, config.precision_gate == "input"
    features = {
        "quad2": (None, "feat_I", "feat_J"),
        "quad2_lowrank": ("feat_P", "feat_I_lr", "feat_J_lr"),
        "rand_linear": ("W_rand", None, None),
    }.get(config.feat_map if one_write else "none", (None, None, None))
    names = [
        *("norm1.w", "conv.weight", "conv.bias", "W_qkv.weight"),
        None if config.route_readout else "q_fixed",
        *(("W_beta.weight", "W_beta.bias") if from_input else (None, "beta_logit")),
        *(("W_e.weight", "W_e.bias") if one_write else (None, None)),
        *("W_alpha.weight", "W_alpha.bias", *features, "state_rms.w", "W_g.weight", "W_g.bias"),
        *("W_o.weight", "norm2.w", "mlp.w1.weight", "mlp.w2.weight", "mlp.wo.weight"),
    ]
    for n in range(config.n_delta - 1):
        names += [f"W_kv_extra.{n}.weight", f"W_beta_extra.{n}.weight", f"W_beta_extra.{n}.bias"]
    return names


def _surprise_mode(config: PrizmaConfig) -> str | None:
    applies = config.surprise_gate and config.n_delta == 1 and config.write_mode == "delta"
    return config.surprise_mode if applies else None


def draws_noise(config: PrizmaConfig) -> bool:
    """The random controls draw from torch's generator, so they cannot be fused."""
    return "random" in (_surprise_mode(config), config.precision_gate)


class FusedModel:
    """Holds what follows from the config. Weights are looked up at each call, and never copied."""

    def __init__(self, config: PrizmaConfig, module_types: tuple[type, ...]) -> None:
        self.config = config
        surprise = _surprise_mode(config)
        ranks = {"quad2_lowrank": config.feature_rank, "rand_linear": config.d_phi}
        self.rank = ranks.get(config.feat_map, config.d_h)
        self.options = struct.pack(
            "14q4d",
            *(config.vocab, config.n_layers, config.n_heads, config.d_h, config.key_width),
            *(self.rank, config.mlp_width, config.short_conv),
            *(min(config.window, _LONGEST_WINDOW), config.n_delta),
            *(config.use_workspace, config.use_window),
            *(config.write_mode == "additive", surprise == "norm"),
            config.beta_cap,
            1 + math.tanh(1) if surprise == "constant" else 1,
            *(RMS_EPSILON, L2_EPSILON),
        )
        layout, block = weight_layout(config), _block_fields(config)
        fields = [f"blocks.{layer}.{name}" for layer in range(config.n_layers) for name in block]
        fields += ["nf.w", "head.weight"]
        names = [name for name in fields if name in layout]
        self.table = WeightTable(((name, layout[name]) for name in names), module_types)
        # struct fills padding with zeros, which makes a null pointer of each absent field.
        self.pointers = "".join("P" if name in layout else "8x" for name in fields)
        self.indices = [(i, name) for i, name in enumerate(names) if layout[name].role == "indices"]
        self.head_shape = (config.n_heads, config.d_h, config.key_width)

    def __call__(
        self,
        weights: list[Tensor],
        h: Tensor,
        blocks: tuple[BlockState, ...],
        rotation: Rotation | None,
        packing: Packing | None,
    ) -> tuple[Tensor, tuple[BlockState, ...]]:
        """The logits and the blocks' next states. `weights` is what `table.find` gave."""
        for place, name in self.indices:
            check_indices(name, weights[place], self.rank)
        pointers = addresses(weights, self.pointers)
        (batch, total), columns = (h if packing is None else packing.real).shape[:2], h.shape[1]
        tables, rows = [0, 0], [0, 0]
        if rotation is not None:
            held = [
                each.to(h).expand(columns, self.config.d_h // 2).contiguous() for each in rotation
            ]
            tables = [each.data_ptr() for each in held]
        if packing is not None:
            require_shape("the embedded tokens", h, 1, sum(packing.counts), self.config.d_model)
            rows, total = (
                [packing.starts.data_ptr(), packing.lengths.data_ptr()],
                max(packing.counts),
            )
        logits = h.new_empty(*h.shape[:2], self.config.vocab)
        size = max(ROWS_PER_THREAD * torch.get_num_threads() // batch, SHORTEST_PIECE)
        before = self.checked(blocks, batch, h.dtype)
        for start in range(0, total, size):
            length, past = min(size, total - start), before[1].shape[2]
            kept = min(past + length, self.config.window - 1)
            after = self.successors(before, kept)
            call = struct.pack("4P6q", *tables, *rows, batch, total, start, length, past, kept)
            states = addresses(before), addresses(after)
            MODEL_LIBRARY.call("model_forward", h, logits, self.options, call, pointers, *states)
            before = after
        return logits, tuple(map(BlockState, before[::4], before[1::4], before[2::4], before[3::4]))

    def checked(
        self, blocks: tuple[BlockState, ...], batch: int, dtype: torch.dtype
    ) -> list[Tensor]:
        """Every block's four tensors in one list, dense and of the shapes that the kernel reads."""
        config, (heads, width, key_width) = self.config, self.head_shape
        tensors = list(map(Tensor.contiguous, chain.from_iterable(blocks)))
        window = ((batch, heads, tensors[1].shape[2], width), dtype, True)
        memory = ((batch, heads, width, key_width), dtype, True)
        history = ((batch, max(config.short_conv - 1, 0), config.d_model), dtype, True)
        if list(map(_FORM, tensors)) != [memory, window, window, history] * config.n_layers:
            raise ValueError("state comes from a model with another config, dtype or device")
        return tensors

    def successors(self, before: list[Tensor], kept: int) -> list[Tensor]:
        """Room for the next state. A branch that is switched off passes its tensors on."""
        config, (batch, heads, past, width) = self.config, before[1].shape
        after = list(map(torch.empty_like, before))
        if not config.use_workspace:
            after[::4] = before[::4]
        for field in (1, 2):
            if not config.use_window:
                after[field::4] = before[field::4]
            elif kept != past:
                after[field::4] = [x.new_empty(batch, heads, kept, width) for x in before[field::4]]
        return after


fused_model = functools.lru_cache(maxsize=64)(FusedModel)
