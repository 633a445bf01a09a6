"""The delta rule through fla-core's chunked kernels, which use the tensor cores.

fla-core reads after the write, so each token gets the next one's query and hands it the read.
Each head becomes a row of one head, [B·H,T,1,K], which needs no transposition.
"""

import importlib.util

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

CHUNK = 64
_MOST_HEADS = 65_535  # over all rows: they lie along a launch grid's second axis


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _is_offered(device: str, dtype: torch.dtype) -> bool:
    """On NVIDIA from Ampere on, except with a Triton that fla-core records as miscompiling it."""
    tf32 = dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32"
    if not (device == "cuda" and (tf32 or dtype.itemsize == 2) and importlib.util.find_spec("fla")):
        return False
    if importlib.import_module("fla").__version__ != "0.6.2":
        return False  # its two passes are called directly, and their arguments are not stable
    from fla import utils

    triton = utils.TRITON_ABOVE_3_8_0 if utils.IS_NVIDIA_BLACKWELL else utils.TRITON_ABOVE_3_7_1
    return utils.IS_TF32_SUPPORTED and triton


def suits(q: Tensor, v: Tensor) -> bool:
    return (
        q.ndim == v.ndim == 4
        and not statically_known_true(q.shape[2] < CHUNK)  # a traced length must get no guard
        and _is_offered(v.device.type, v.dtype)
        and all(width % 16 == 0 and width <= 256 for width in (q.shape[3], v.shape[3]))
        and q.shape[0] * q.shape[1] <= _MOST_HEADS
    )


def is_right(alpha: Tensor, witness: Tensor) -> bool:
    """Whether the values suited the method. It waits for the GPU, which a capture cannot do.

    A NaN or an overflow spoils the earlier tokens of its chunk, and shows in `witness`. A decay
    below the operations' range magnifies the error of its gradient, which is divided by it.
    """
    is_captured = alpha.is_cuda and torch.cuda.is_current_stream_capturing()
    return is_captured or bool((alpha.min() >= 0.5) & witness.isfinite().all())


def _rows(*tensors: Tensor) -> list[Tensor]:
    return [x.flatten(0, 1).unsqueeze(2).contiguous() for x in tensors]


def forward(inputs: list[Tensor]) -> list[Tensor]:
    """The reads, the last state, and each chunk's sums of log α and inverse for `backward`."""
    from fla.ops.gated_delta_rule.chunk_fwd import chunk_gated_delta_rule_fwd

    q, k, v, beta, _, alpha, state = inputs
    rows = _rows(q.to(v).roll(-1, 2), k.to(v), v, alpha.float().log(), beta.float())
    sums, reads, inverses, last, *_ = chunk_gated_delta_rule_fwd(
        *rows, 1.0, state.float().contiguous(), output_final_state=True, state_v_first=True
    )
    out = reads.view(v.shape).roll(1, 2)
    out[:, :, 0] = (state.float() * q[:, :, :1]).sum(3)
    return [out, last.view(state.shape).to(state.dtype), sums, inverses]


def backward(
    inputs: list[Tensor], kept: list[Tensor], d_out: Tensor, d_last: Tensor
) -> list[Tensor]:
    from fla.ops.gated_delta_rule.chunk_bwd import chunk_gated_delta_rule_bwd

    q, k, v, beta, _, alpha, state = inputs
    d_first, d_reads = d_out[:, :, 0, :, None].float(), d_out.roll(-1, 2)
    d_reads[:, :, -1] = 0
    *rows, beta, d_reads = _rows(q.to(v).roll(-1, 2), k.to(v), v, beta.float(), d_reads)
    sums, inverses, state, d_last = (x.contiguous() for x in (*kept, state.float(), d_last.float()))
    found = chunk_gated_delta_rule_bwd(
        *rows, sums, beta, inverses, 1.0, state, d_reads, d_last, state_v_first=True
    )
    d_q, d_k, d_v, d_beta, d_log, d_state = map(
        Tensor.reshape_as, found, (q, k, v, alpha, alpha, state)
    )
    d_q = d_q.roll(1, 2)
    d_q[:, :, 0] = (state * d_first).sum(2)
    d_state += d_first * q[:, :, :1]
    return [d_q, d_k, d_v, d_beta, torch.zeros_like(d_beta), d_log / alpha, d_state]
