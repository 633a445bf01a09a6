"""Each known failure of a library's gated delta rule, shown with that library alone."""

import importlib

import pytest
import torch

from seqconform.impls.third_party import triton_interpreter


def scan_with_a_cleared_memory(rule, *channels, log_decay=-torch.inf):
    """64 tokens write 1 under one key. The second forgets the first, and every read is 1."""
    ones, gates = torch.ones(1, 64, 1, 1), torch.zeros(1, 64, 1, *channels)
    gates[:, 1] = log_decay
    out, _ = rule(
        ones, ones, ones, g=gates, beta=ones[..., 0], initial_state=None, output_final_state=True
    )
    return out


QWEN = "transformers.models.qwen3_5.modeling_qwen3_5"
KIMI = "transformers.models.kimi_linear.modeling_kimi_linear"


@pytest.mark.parametrize(
    ("module", "name", "channels"),
    [
        (QWEN, "torch_{}_gated_delta_rule", ()),
        (KIMI, "{}_kimi_delta_attention", (1,)),
        ("fla.ops.gated_delta_rule", "naive_{}_gated_delta_rule", ()),
        ("fla.ops.kda", "naive_{}_kda", (1,)),
    ],
)
def test_a_chunked_form_gives_nan_where_its_recurrent_form_forgets(module, name, channels):
    library = pytest.importorskip(module)
    chunked, recurrent = (getattr(library, name.format(form)) for form in ("chunk", "recurrent"))
    assert scan_with_a_cleared_memory(recurrent, *channels).eq(1).all()
    assert scan_with_a_cleared_memory(chunked, *channels, log_decay=-400).eq(1).all()
    assert scan_with_a_cleared_memory(chunked, *channels)[0, 1:].isnan().all()


# With k = v = 1 and an empty memory, one step leaves sigmoid(b) in the float32 state.
HALF = torch.tensor(0.5)
RATE, ROUNDED_RATE = HALF.sigmoid().item(), HALF.sigmoid().bfloat16().item()


def test_mlx_lm_rounds_the_rate_of_a_write():
    rule = pytest.importorskip("mlx_lm.models.gated_delta").gated_delta_update
    mx = importlib.import_module("mlx.core")
    one, b = mx.ones((1, 1, 1, 1), mx.bfloat16), mx.full((1, 1, 1), 0.5, mx.bfloat16)

    def written(b):
        return rule(one, one, one, b, b, mx.zeros(1), mx.zeros(1))[1].item()

    assert written(b.astype(mx.float32)) == pytest.approx(RATE, abs=1e-7)
    assert abs(written(b) - RATE) > 1e-3


def test_sglangs_packed_decode_rounds_the_rate_of_a_write():
    """With a GPU, or with TRITON_INTERPRET=1."""
    kernels = pytest.importorskip("sglang.kernels.ops.attention.fla.fused_recurrent")
    if triton_interpreter.IS_ON:
        triton_interpreter.round_as_a_gpu_does()
        triton_interpreter.look_up_exp_late(kernels.fused_recurrent_gated_delta_rule_packed_decode)
    with torch.device("cpu" if triton_interpreter.IS_ON else "cuda"):
        qkv, b = torch.ones(1, 3).bfloat16(), torch.full((1, 1), 0.5).bfloat16()
        zero, pool = torch.zeros(1), torch.zeros(1, 1, 1, 1)
        kernels.fused_recurrent_gated_delta_rule_packed_decode(
            qkv, b, b, zero, zero, 1.0, pool, pool.bfloat16(), zero.long()
        )
    assert pool.item() == ROUNDED_RATE != RATE


def test_flas_naive_chunked_kda_has_nan_gradients_under_an_ordinary_decay():
    kda = pytest.importorskip("fla.ops.kda")

    def gradient(rule):
        k, ones = torch.ones(1, 64, 1, 1, requires_grad=True), torch.ones(1, 64, 1, 1)
        out, _ = rule(ones, k, ones, g=-2 * ones, beta=ones[..., 0])
        return torch.autograd.grad(out.sum(), k)[0]

    assert gradient(kda.naive_recurrent_kda).isfinite().all()
    assert gradient(kda.naive_chunk_kda).isnan().any()
