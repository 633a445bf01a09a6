"""Runs a whole block in one native call, for when no gradient is wanted."""

import math
import struct
from typing import Any

import torch
from torch import Tensor, nn

from impls.compiled.checks import check_indices
from impls.compiled.layers import Linear, RMSNorm, SwiGLU
from impls.compiled.prizma.library import BLOCK_LIBRARY
from impls.reference.prizma.block import BlockState
from impls.reference.prizma.features import Rotation
from spec.prizma.config import L2_EPSILON, RMS_EPSILON, PrizmaConfig
from spec.prizma.weights import weight_layout

_PLAIN_MODULES = {Linear, RMSNorm, SwiGLU, nn.Conv1d, nn.ModuleList}
_LONGEST_WINDOW = 2**31


def _weight_names(config: PrizmaConfig) -> list[str | None]:
    """The fields of `Weights` in heads.h, in order. Names that the config lacks become null."""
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


class FusedBlock:
    """Holds what follows from the config. Weights are looked up at each call, and never copied."""

    def __init__(self, config: PrizmaConfig) -> None:
        self.config = config
        additive = config.write_mode == "additive"
        surprised = config.surprise_gate and config.n_delta == 1 and not additive
        surprise = config.surprise_mode if surprised else None
        self.draws_noise = "random" in (surprise, config.precision_gate)
        ranks = {"quad2_lowrank": config.feature_rank, "rand_linear": config.d_phi}
        self.rank = ranks.get(config.feat_map, config.d_h)
        self.options = struct.pack(
            "12q4d",
            *(config.n_heads, config.d_h, config.key_width, self.rank, config.mlp_width),
            *(config.short_conv, min(config.window, _LONGEST_WINDOW), config.n_delta),
            *(config.use_workspace, config.use_window, additive, surprise == "norm"),
            config.beta_cap,
            1 + math.tanh(1) if surprise == "constant" else 1,
            *(RMS_EPSILON, L2_EPSILON),
        )
        layout, names = weight_layout(config), _weight_names(config)
        self.field_count = len(names)
        self.fields = []
        for place, name in enumerate(names):
            if spec := layout.get(f"blocks.0.{name}"):
                *path, leaf = str(name).split(".")
                self.fields.append((place, path, leaf, spec.shape, spec.role == "indices"))

    def addresses(self, block: nn.Module, dtype: torch.dtype) -> bytes | None:
        """The block's `Weights`, or None if its modules have to be called one by one.

        That is so for a gradient, and for what the kernel would overlook: a hook, a replaced or
        parametrised layer, or a tensor that is not dense, of `dtype` and of the config's shape.
        """
        pointers = [0] * self.field_count
        training = torch.is_grad_enabled()
        # The private dicts are read because Module.__getattr__ would double the cost of a token.
        for place, path, leaf, shape, holds_indices in self.fields:
            module: Any = block
            for name in path:
                module = module._modules.get(name)
                if (
                    type(module) not in _PLAIN_MODULES
                    or module._forward_hooks
                    or module._forward_pre_hooks
                ):
                    return None
            tensor = module._parameters.get(leaf)
            if tensor is None and (tensor := module._buffers.get(leaf)) is None:
                return None
            if (
                tensor.dtype is not (torch.int64 if holds_indices else dtype)
                or tensor.shape != shape
                or not (tensor.is_cpu and tensor.is_contiguous())
                or (training and tensor.requires_grad)
            ):
                return None
            if holds_indices:
                check_indices(leaf, tensor, self.rank)
            pointers[place] = tensor.data_ptr()
        return struct.pack(f"{len(pointers)}P", *pointers)

    def __call__(
        self, weights: bytes, h: Tensor, state: BlockState, rotation: Rotation | None
    ) -> tuple[Tensor, BlockState]:
        config, (batch, length, _) = self.config, h.shape
        memory, keys, values, history = (tensor.contiguous() for tensor in state)
        heads, width, past = config.n_heads, config.d_h, keys.shape[2]
        cosines, sines = rotation or (None, None)
        found = (h.shape[2], memory.shape, keys.shape, values.shape, history.shape)
        if found != (
            config.d_model,
            (batch, heads, width, config.key_width),
            *2 * [(batch, heads, past, width)],
            (batch, max(config.short_conv - 1, 0), config.d_model),
        ) or any(table.shape != (length, width // 2) for table in rotation or ()):
            raise ValueError("state or rotation comes from another config, batch or length")
        kept = min(past + length, config.window - 1)
        out = torch.empty_like(h)
        after = BlockState(
            torch.empty_like(memory) if config.use_workspace else memory,
            h.new_empty(batch, heads, kept, width) if config.use_window else keys,
            h.new_empty(batch, heads, kept, width) if config.use_window else values,
            torch.empty_like(history),
        )
        BLOCK_LIBRARY.call(
            "block_forward",
            h,
            *(self.options, weights, cosines, sines, memory, keys, values, history),
            *(out, *after, batch, length, past, kept),
        )
        return out, after
