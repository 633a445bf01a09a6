"""Runs every block and the head in one native call, for when no gradient is wanted."""

import functools
import math
import struct
from collections.abc import Callable
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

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


def _as_blocks(tensors: list[Tensor]) -> tuple[BlockState, ...]:
    return tuple(map(BlockState, tensors[::4], tensors[1::4], tensors[2::4], tensors[3::4]))


class _Request(NamedTuple):
    weights: list[Tensor]
    h: Tensor
    logits: Tensor
    tables: list[Tensor]  # the cosines and the sines, or none
    rows: list[Tensor]  # the starts and lengths of packed rows, or none
    batch: int
    total: int  # the tokens of the longest row


class BoundStep(NamedTuple):
    """Each `run` reads `inputs`, writes `logits`, and continues `blocks` in place."""

    run: Callable[[], None]
    inputs: list[Tensor]  # the embedded tokens, and then any cosines and sines
    logits: Tensor
    blocks: tuple[BlockState, ...]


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
        request = self._request(weights, h, rotation, packing)
        batch, total = request.batch, request.total
        size = max(ROWS_PER_THREAD * torch.get_num_threads() // batch, SHORTEST_PIECE)
        before = self.checked(blocks, batch, h.dtype)
        for start in range(0, total, size):
            length = min(size, total - start)
            kept = min(before[1].shape[2] + length, self.config.window - 1)
            after = self.successors(before, kept)
            self._bind(request, start, length, kept, before, after)()
            before = after
        return request.logits, _as_blocks(before)

    def bind_step(
        self,
        weights: list[Tensor],
        h: Tensor,
        blocks: tuple[BlockState, ...],
        rotation: Rotation | None,
        packing: Packing | None,
    ) -> BoundStep:
        """One token for each row, from a copy of `blocks`, whose windows must be full."""
        request = self._request(weights, h, rotation, packing)
        own = list(map(torch.clone, self.checked(blocks, request.batch, h.dtype)))
        run = self._bind(request, 0, 1, own[1].shape[2], own, own)
        return BoundStep(run, [h, *request.tables], request.logits, _as_blocks(own))

    def _request(
        self, weights: list[Tensor], h: Tensor, rotation: Rotation | None, packing: Packing | None
    ) -> _Request:
        for place, name in self.indices:
            check_indices(name, weights[place], self.rank)
        (batch, total), pairs = h.shape[:2], self.config.d_h // 2
        tables = [each.to(h).expand(total, pairs).contiguous() for each in rotation or ()]
        rows = []
        if packing is not None:
            require_shape("the embedded tokens", h, 1, sum(packing.counts), self.config.d_model)
            rows = [packing.starts, packing.lengths]
            batch, total = len(packing.counts), max(packing.counts)
        logits = h.new_empty(*h.shape[:2], self.config.vocab)
        return _Request(weights, h, logits, tables, rows, batch, total)

    def _bind(
        self,
        request: _Request,
        start: int,
        length: int,
        kept: int,
        before: list[Tensor],
        after: list[Tensor],
    ) -> Callable[[], None]:
        """The call for `length` of each row's tokens from `start` on. layout.h has the names."""
        weights, h, logits, tables, rows, batch, total = request
        call = b"".join(addresses(pair).ljust(16, b"\0") for pair in (tables, rows))
        call += struct.pack("6q", batch, total, start, length, before[1].shape[2], kept)
        pointers = addresses(weights, self.pointers), addresses(before), addresses(after)
        arguments, held = (h, logits, self.options, call, *pointers), (request, before, after)
        return MODEL_LIBRARY.bind("model_forward", *arguments, holding=held)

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
