"""The Triton scans against the reference in float64: on a GPU, or else in Triton's interpreter."""

import os
import subprocess
import sys

import pytest
import torch
from torch.nn import functional as F

pytest.importorskip("triton")

from seqconform.impls.compiled.prizma.gpu import scan, tiling
from seqconform.impls.compiled.prizma.gpu.adapter import TritonKernels
from seqconform.impls.reference.prizma import Kernels

INTERPRETING = os.environ.get("TRITON_INTERPRET") == "1"
DEVICE = "cpu" if INTERPRETING else "cuda"
RULES = ["delta", "additive", "decoupled", "surprise", "product"]
LIMIT = 200 * 2**-23


def arguments(rule, batch=1, heads=3, length=7, keys=5, values=6):
    torch.manual_seed(0)
    tokens = (batch, heads, length)
    writes = (*tokens, 2) if rule == "product" else tokens
    erase = [torch.rand(tokens)] if rule in ("decoupled", "surprise") else []
    return [
        torch.randn(*tokens, keys),
        F.normalize(torch.randn(*writes, keys), dim=-1),
        torch.randn(*writes, values) / values,  # small enough that tanh does not saturate
        torch.rand(writes),
        *erase,
        1 - torch.rand(tokens) / 4,
        torch.randn(batch, heads, values, keys) / values,
    ]


def results(kernels, rule, tensors, **where):
    """The outputs, and the gradients of a fixed random projection of them."""
    inputs = [tensor.to(**where, copy=True).requires_grad_() for tensor in tensors]
    mode = ["norm"] if rule == "surprise" else []
    outputs = getattr(kernels, f"{rule}_scan")(*inputs, *mode)
    torch.manual_seed(1)
    cotangents = [torch.randn(each.shape).to(each) for each in outputs]
    gradients = torch.autograd.grad(outputs, inputs, cotangents)
    return [each.detach().cpu() for each in (*outputs, *gradients)]


def assert_matches_reference(rule, tensors, dtype=torch.float32, limit=LIMIT):
    actual = results(TritonKernels(), rule, tensors, device=DEVICE, dtype=dtype)
    expected = results(Kernels(), rule, tensors, dtype=torch.float64)
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours.dtype == dtype
        tolerance = limit * float(theirs.square().mean().sqrt())
        torch.testing.assert_close(ours.double(), theirs, rtol=0, atol=tolerance)


@pytest.mark.skipif(
    not (INTERPRETING or torch.cuda.is_available()), reason="run by test_in_the_interpreter"
)
class TestKernels:
    @pytest.mark.parametrize("rule", RULES)
    def test_outputs_and_gradients(self, rule):
        assert_matches_reference(rule, arguments(rule, batch=2, length=19))

    @pytest.mark.parametrize("rule", ["decoupled", "surprise"])
    @pytest.mark.parametrize(
        "sizes",
        [
            {"heads": 2, "length": 5, "keys": 70, "values": 11},  # rows split, unevenly
            {"heads": 5, "length": 5, "keys": 9, "values": 12},  # heads packed, unevenly
            {"heads": 1, "length": 3, "keys": 288, "values": 3},
            {"heads": 1, "length": 1, "keys": 1, "values": 1},
        ],
    )
    def test_with_the_tiles_of_a_gpu(self, rule, sizes, monkeypatch):
        monkeypatch.setattr(tiling, "INTERPRETER_CELLS", tiling.CELLS_PER_WARP)
        assert_matches_reference(rule, arguments(rule, **sizes))

    def test_float64_stays_float64(self):
        assert_matches_reference("surprise", arguments("surprise"), torch.float64, 200 * 2**-52)

    def test_bfloat16_is_computed_in_float32(self):
        narrow = [tensor.to(DEVICE, torch.bfloat16) for tensor in arguments("delta")]
        wide = TritonKernels().delta_scan(*(tensor.float() for tensor in narrow))
        for ours, theirs in zip(TritonKernels().delta_scan(*narrow), wide, strict=True):
            assert torch.equal(ours, theirs.bfloat16())

    def test_a_zero_error_has_finite_gradients(self):
        tensors = arguments("surprise")
        tensors[2][:, :, 0], tensors[-1][:] = 0, 0
        assert_matches_reference("surprise", tensors)

    def test_strided_inputs_and_absent_decay_without_gradients(self):
        q, k, v, beta, _, state = (each.mT.contiguous().mT for each in arguments("delta"))
        expected = Kernels().delta_scan(q, k, v, beta, None, state)
        q, k, v, beta, state = (each.to(DEVICE) for each in (q, k, v, beta, state))
        actual = TritonKernels().delta_scan(q, k, v, beta, None, state)
        torch.testing.assert_close(actual, expected, check_device=False)

    def test_the_backward_pass_keeps_only_checkpoints(self):
        inputs = [each.to(DEVICE).requires_grad_() for each in arguments("decoupled", length=49)]
        saved = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.numel()), id):
            TritonKernels().decoupled_scan(*inputs)
        *per_token, state = (each.numel() for each in inputs)
        assert sum(saved) == sum(per_token) + state + 7 * state


def assert_kernels_pass_in_the_interpreter(file):
    # Triton reads the variable when it is imported, so it takes a process of its own.
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    run = subprocess.run(
        [*command, f"{file}::TestKernels"],
        env=os.environ | {"TRITON_INTERPRET": "1"},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert "skipped" not in run.stdout


@pytest.mark.skipif(INTERPRETING, reason="this is the interpreter's run")
def test_in_the_interpreter():
    assert_kernels_pass_in_the_interpreter(__file__)


@pytest.mark.parametrize(
    ("position", "spoil", "error", "message"),
    [
        (1, lambda k: k[..., :-1], ValueError, "k has shape"),
        (6, lambda state: state.mT, ValueError, "state has shape"),
        (5, lambda alpha: alpha.double(), TypeError, "alpha is torch.float64"),
        (2, lambda v: v.long(), TypeError, "v must be a float"),
        (2, lambda v: v.to("meta"), ValueError, "v is on meta"),
    ],
)
def test_a_misfit_never_reaches_the_kernel(position, spoil, error, message):
    tensors = arguments("decoupled")
    tensors[position] = spoil(tensors[position])
    with pytest.raises(error, match=message):
        scan.fused_scan(*tensors)


def test_an_empty_sequence_is_refused():
    with pytest.raises(ValueError, match="T has none"):
        scan.fused_scan(*arguments("decoupled", length=0))


@pytest.mark.skipif(INTERPRETING, reason="the interpreter takes CPU tensors")
def test_cpu_tensors_are_declined():
    with pytest.raises(NotImplementedError, match="TRITON_INTERPRET=1"):
        scan.fused_scan(*arguments("decoupled"))
