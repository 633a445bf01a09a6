"""Faults that every form of the model shares, so that only the equations reveal them."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from evidence.catalog import Operations, entry
from evidence.mutants.tools import after_call, mutate, rounded, with_config, with_output
from seqconform.impls.reference.layers import RMSNorm
from seqconform.impls.reference.prizma import Kernels, PrizmaBlock, PrizmaLM
from seqconform.impls.reference.prizma.features import Rotation, draw_feature_buffers
from seqconform.spec.prizma.operations import MODEL


def _norm_epsilon(suffix: str, epsilon: float) -> Operations:
    def change(model: PrizmaLM) -> None:
        for name, module in model.named_modules():
            if isinstance(module, RMSNorm) and name.endswith(suffix):
                module.eps = epsilon

    return after_call(MODEL, change)


@entry("prizma.model.output")
def norm_epsilon_too_small() -> Operations:
    """Every RMSNorm uses 1e-6."""
    return _norm_epsilon("", 1e-6)


@entry("prizma.model.output")
def state_norm_epsilon_too_small() -> Operations:
    """Only the norm on the memory's read uses 1e-6."""
    return _norm_epsilon("state_rms", 1e-6)


@entry("prizma.model.output")
def final_norm_epsilon_too_small() -> Operations:
    """Only the norm before the head uses 1e-6."""
    return _norm_epsilon("nf", 1e-6)


@entry("prizma.model.output")
def key_epsilon_under_root() -> Operations:
    """Keys are divided by sqrt(‖k‖² + 1e-6), which differs only for very short ones."""

    def project(block: PrizmaBlock, x: Tensor, rotation: Rotation | None) -> tuple[Tensor, ...]:
        q, k, v = PrizmaBlock.project(block, x, rotation)
        length = block.split_heads(block.W_qkv(x))[1].norm(dim=-1, keepdim=True)
        return q, k * (length + 1e-6) * (length.square() + 1e-6).rsqrt(), v

    return mutate(PrizmaBlock, project=project)


@entry("prizma.model.output")
def projections_split_before_heads() -> Operations:
    """The fused projection is read as all queries, then all keys, then all values."""
    return mutate(
        PrizmaBlock,
        split_heads=lambda block, x: (
            x.unflatten(-1, (-1, block.config.n_heads, block.config.d_h))
            .permute(2, 0, 3, 1, 4)
            .unbind()
        ),
    )


@entry("prizma.model.output")
def gate_cap_fixed() -> Operations:
    """`beta_cap` is always its default."""
    return mutate(with_config(PrizmaBlock, beta_cap=0.99))


@entry("prizma.model.output")
def erase_gate_uncapped() -> Operations:
    """The decoupled erase gate is not multiplied by `beta_cap`."""
    return mutate(
        PrizmaBlock,
        erase_gate=lambda block, x, beta: beta if block.W_e is None else block.W_e(x).sigmoid().mT,
    )


@entry("prizma.model.output")
def decay_is_plain_sigmoid() -> Operations:
    """The decay runs from 0 to 1 instead of from 0.5."""
    return mutate(
        PrizmaBlock,
        decay=lambda block, x: None if block.W_alpha is None else block.W_alpha(x).sigmoid().mT,
    )


@entry("prizma.model.output")
def output_gate_added() -> Operations:
    """The output gate is added instead of multiplied."""
    return mutate(
        PrizmaBlock,
        gate_output=lambda block, x, normed: (
            x if block.W_g is None else x + block.W_g(normed).sigmoid()
        ),
    )


@entry("prizma.model.causal")
def output_gate_axes_swapped() -> Operations:
    """The output gate is laid out by head and then by token, which leaks later tokens."""

    def gate_output(block: PrizmaBlock, merged: Tensor, normed: Tensor) -> Tensor:
        gate = PrizmaBlock.gate_output(block, torch.ones_like(merged), normed)
        by_head = gate.unflatten(-1, (block.config.n_heads, -1)).transpose(1, 2)
        return merged * by_head.reshape_as(merged)

    return mutate(PrizmaBlock, gate_output=gate_output)


@entry("prizma.model.rows")
def decay_averaged_over_batch() -> Operations:
    """All rows of a batch share their mean decay."""

    def decay(block: PrizmaBlock, x: Tensor) -> Tensor | None:
        alpha = PrizmaBlock.decay(block, x)
        return None if alpha is None else alpha.mean(0).expand_as(alpha)

    return mutate(PrizmaBlock, decay=decay)


@entry("prizma.model.output")
def logits_soft_capped() -> Operations:
    """Logits pass through 50 tanh(x / 50)."""
    return mutate(with_output(PrizmaLM, "head", lambda x: 50 * F.tanh(x / 50)))


@entry("prizma.model.feature-buffers")
def feature_buffers_redrawn() -> Operations:
    """The feature map's buffers come from the seed instead of from the checkpoint."""

    def change(model: Any) -> None:
        for block in model.blocks:
            block.load_state_dict(draw_feature_buffers(model.config), strict=False)

    return after_call(MODEL, change)


@entry("prizma.model.feature-buffers")
def feature_buffers_shared_by_layers() -> Operations:
    """Every block uses the first block's feature buffers."""

    def change(model: Any) -> None:
        for block in model.blocks[1:]:
            block.load_state_dict(dict(model.blocks[0].named_buffers()), strict=False)

    return after_call(MODEL, change)


@entry("prizma.model.chunk")
def chunk_size_truncates_memory() -> Operations:
    """The memory passes between chunks in bfloat16, so the result depends on `chunk`."""

    def scan(kernels: Kernels, *arguments: Any) -> tuple[Tensor, Tensor]:
        *per_token, state = arguments
        reads = []
        for t in range(0, per_token[0].shape[2], kernels.chunk):
            piece: Any = [x if x is None else x[:, :, t : t + kernels.chunk] for x in per_token]
            piece.append(rounded(state, torch.bfloat16) if t else state)
            out, state = Kernels.scan(kernels, *piece)
            reads.append(out)
        return torch.cat(reads, dim=2), state

    return mutate(Kernels, scan=scan)


@entry("prizma.model.banded")
def banded_window_one_too_wide() -> Operations:
    """Only the banded window sees one token too many."""
    return mutate(
        Kernels,
        window_attention=lambda kernels, q, k, v, window, *absent: Kernels.window_attention(
            kernels, q, k, v, window + kernels.banded, *absent
        ),
    )


@entry("prizma.model.window-reach")
def model_window_one_too_wide() -> Operations:
    """Every form of the model sees one token more than `window`."""
    return mutate(with_config(PrizmaBlock, window=lambda config: config.window + 1))


@entry("prizma.model.tied")
def head_is_a_copy() -> Operations:
    """The head is a copy of the embedding, so the two drift apart in training."""
    return after_call(
        MODEL,
        lambda model: setattr(
            model.head, "weight", nn.Parameter(model.tok.weight.detach().clone())
        ),
    )


@entry("prizma.model.tied")
def head_keeps_initial_values() -> Operations:
    """Loading a tied checkpoint leaves the head at its random initial values."""

    def change(model: PrizmaLM) -> None:
        model.head.weight = PrizmaLM.from_seed(model.config, 0).head.weight

    return after_call(MODEL, change)


@entry("prizma.model.parameters")
def feature_projection_trains() -> Operations:
    """The feature map's fixed projections are listed among the parameters."""

    def trainable(model: PrizmaLM) -> dict[str, Tensor]:
        fixed = {name: x for name, x in model.named_buffers() if x.is_floating_point()}
        return PrizmaLM.trainable(model) | {name: x.requires_grad_() for name, x in fixed.items()}

    return mutate(PrizmaLM, trainable=trainable)
