"""The route through fla-core's kernels, and tracing: on a GPU, or in Triton's interpreter."""

import importlib.util
import math
import sys

import pytest
import torch

pytest.importorskip("triton")
if not importlib.util.find_spec("fla"):
    pytest.skip("needs the extra `gpu`", allow_module_level=True)

from benchmarks import scans
from benchmarks.case import Setup
from benchmarks.runner import run_case
from benchmarks.timing import Stopwatch
from seqconform.impls.compiled.prizma.gpu import chunked, scan
from seqconform.impls.compiled.prizma.gpu.adapter import TritonKernels
from seqconform.impls.compiled.tf32 import without_tf32
from tests.gpu import scan_adapter  # noqa: F401 (lets fla-core run in the interpreter)
from tests.gpu.test_triton_scan import (
    DEVICE,
    INTERPRETING,
    arguments,
    assert_kernels_pass_in_the_interpreter,
    assert_matches_reference,
    results,
)

HALF_LIMIT = 16 * 2**-10
KERNELS = TritonKernels()


def halves(rule="delta", **sizes):
    """Two chunks, the second of them in part."""
    sizes = {"heads": 2, "length": 70, "keys": 32, "values": 16} | sizes
    return [tensor.half() for tensor in arguments(rule, **sizes)]


def on_device(tensors):
    return [tensor.to(DEVICE) for tensor in tensors]


@pytest.fixture
def tf32():
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    yield
    torch.backends.cuda.matmul.fp32_precision = "none"


@pytest.fixture
def taken(monkeypatch):
    """The passes that ran, in order."""
    calls = []

    def spy(module, name):
        function = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *it: (calls.append(name), function(*it))[1])

    for name in ("forward", "backward"):
        spy(chunked, name)
    for name in ("_by_token", "_back_by_token"):
        spy(scan, name)
    return calls


@pytest.mark.skipif(
    not (INTERPRETING or torch.cuda.is_available()), reason="run by test_in_the_interpreter"
)
class TestKernels:
    @pytest.mark.parametrize(
        ("rule", "sizes"),
        [
            ("delta", {"batch": 2}),
            ("delta", {"heads": 1, "length": 64, "keys": 144, "values": 48}),
            ("product", {"length": 35}),
        ],
    )
    def test_outputs_and_gradients(self, rule, sizes, taken):
        assert_matches_reference(rule, halves(rule, **sizes), torch.float16, HALF_LIMIT)
        assert taken == ["forward", "backward"]

    def test_bfloat16(self, taken):
        tensors = [x.bfloat16() for x in halves()]
        assert_matches_reference("delta", tensors, torch.bfloat16, 8 * HALF_LIMIT)
        assert taken == ["forward", "backward"]

    def test_tf32_is_used_only_while_it_is_allowed(self, taken, tf32):
        assert_matches_reference("delta", halves(), torch.float32, HALF_LIMIT)
        with without_tf32:
            assert_matches_reference("delta", halves())
        assert taken == ["forward", "backward", "_by_token", "_back_by_token"]

    def test_a_compiled_graph_notices_that_tf32_is_off(self, taken, tf32):
        torch.compiler.reset()
        compiled = torch.compile(KERNELS.delta_scan, fullgraph=True, backend="aot_eager")
        tensors = [x.float() for x in on_device(halves(heads=1))]
        compiled(*tensors)
        with without_tf32:
            compiled(*tensors)
        assert taken == ["forward", "_by_token"]

    def test_the_dtypes_of_autocast_and_strided_inputs(self, taken):
        q, k, v, beta, alpha, state = (x.mT.contiguous().mT for x in on_device(halves()))
        out, last = KERNELS.delta_scan(q.float(), k.float(), v, beta, None, state.float())
        assert (out.dtype, last.dtype, taken) == (torch.float16, torch.float32, ["forward"])
        wide = (x.float() for x in (q, k, v, beta, torch.ones_like(alpha), state))
        expected = KERNELS.delta_scan(*wide)
        torch.testing.assert_close((out.float(), last), expected, rtol=0, atol=5e-3)

    @pytest.mark.parametrize(
        ("rule", "sizes"),
        [
            ("additive", {}),
            ("decoupled", {}),
            ("surprise", {}),
            ("delta", {"length": 63}),
            ("delta", {"keys": 272}),
            ("delta", {"values": 20}),
        ],
    )
    def test_our_kernel_takes_the_rest(self, rule, sizes, taken):
        mode = ["norm"] if rule == "surprise" else []
        getattr(KERNELS, f"{rule}_scan")(*on_device(halves(rule, **sizes)), *mode)
        assert taken == ["_by_token"]

    @pytest.mark.parametrize("absent", [True, False])
    def test_without_this_version_of_fla_core(self, absent, taken, monkeypatch):
        if absent:
            monkeypatch.setitem(sys.modules, "fla", None)
        else:
            monkeypatch.setattr("fla.__version__", "0.7.0")
        KERNELS.delta_scan(*on_device(halves()))
        assert taken == ["_by_token"]

    @pytest.mark.parametrize("decay", [0, 1e-3, -0.5])
    def test_a_decay_outside_the_range_is_still_right(self, decay):
        tensors = halves(heads=1)
        tensors[4][0, 0, 30] = decay
        assert_matches_reference("delta", tensors, torch.float16, HALF_LIMIT)

    @pytest.mark.parametrize("position", range(5))
    def test_a_later_nan_reaches_no_earlier_token(self, position):
        tensors = on_device(halves(heads=1))
        clean, _ = KERNELS.delta_scan(*tensors)
        tensors[position][:, :, 40] = math.nan
        out, _ = KERNELS.delta_scan(*tensors)
        torch.testing.assert_close(out[:, :, :40], clean[:, :, :40], rtol=0, atol=5e-3)
        assert out[:, :, 40:].isnan().any()

    def test_a_memory_beyond_the_range_of_float16(self):
        q, k, v, beta, alpha, state = on_device(halves(heads=1))
        given = (q / 1024, k, v, beta, alpha, 1e7 * state.float())
        out, _ = KERNELS.delta_scan(*given)
        assert out.isfinite().all()
        assert torch.equal(out, KERNELS.delta_scan(*(x.float() for x in given))[0].half())

    @pytest.mark.parametrize(
        ("dtype", "in_chunks"),
        [(torch.float16, True), (torch.float16, False), (torch.float32, False)],
    )
    def test_the_operator_keeps_its_declarations(self, dtype, in_chunks):
        inputs = on_device(halves("decoupled", heads=1, length=9))
        inputs = [x.to(dtype).requires_grad_() for x in inputs]
        checks = ("test_schema", "test_faketensor", "test_autograd_registration")
        torch.library.opcheck(scan._scan, (inputs, False, in_chunks, True), test_utils=checks)

    @pytest.mark.parametrize(
        ("dtype", "lengths", "route"),
        [(torch.float16, (70, 129), "forward"), (torch.float32, (7, 2, 17), "_by_token")],
    )
    def test_one_compiled_graph_trains_at_every_length(self, dtype, lengths, route, taken):
        torch.compiler.reset()
        compiled = TritonKernels()
        compiled.delta_scan = torch.compile(KERNELS.delta_scan, fullgraph=True, dynamic=True)
        for length in lengths:
            tensors, where = halves(length=length), {"device": DEVICE, "dtype": dtype}
            with torch._dynamo.config.patch(error_on_recompile=length != lengths[0]):
                actual = results(compiled, "delta", tensors, **where)
            torch.testing.assert_close(actual, results(KERNELS, "delta", tensors, **where))
        assert taken[::2] == [route] * 2 * len(lengths)

    def test_a_graph_exported_without_gradients_has_them(self):
        class Scan(torch.nn.Module):
            def forward(self, q, k, v, beta, alpha, state):
                return KERNELS.delta_scan(q, k, v, beta, alpha, state)

        shapes = [{2: torch.export.Dim("length", min=2)}] * 5 + [None]
        example = tuple(on_device(arguments("delta")))
        exported = TritonKernels()
        exported.delta_scan = torch.export.export(Scan(), example, dynamic_shapes=shapes).module()
        tensors = arguments("delta", length=11)
        actual, expected = (
            results(it, "delta", tensors, device=DEVICE) for it in (exported, KERNELS)
        )
        torch.testing.assert_close(actual, expected)

    @pytest.mark.parametrize("trains", [False, True])
    def test_the_benchmark_against_fla_core(self, trains, taken, monkeypatch):
        monkeypatch.setenv("TRITON_F32_DEFAULT", "tf32")  # the case sets it
        monkeypatch.setattr(Setup, "on_gpu", True)
        monkeypatch.setattr(scans, "operation", lambda *_: KERNELS.delta_scan)
        setup = Setup(torch.device(DEVICE))
        case = scans.delta(setup, scans.Size(1, 2, 64, 16), trains, torch.float16)
        result = run_case("x", case, Stopwatch(setup.device, (1,), rounds=1, turn=0))
        assert (result.peer, result.target, result.disagreements) == ("fla-core", 1, ())
        assert max(timing.error or 0 for timing in result.timings) < HALF_LIMIT
        assert set(taken) == {"forward", *["backward"] * trains}


@pytest.mark.skipif(INTERPRETING, reason="this is the interpreter's run")
@pytest.mark.slow
def test_in_the_interpreter():
    assert_kernels_pass_in_the_interpreter(__file__)


@pytest.mark.parametrize("position", range(3))
def test_a_misfit_never_reaches_the_backward_kernel(position):
    inputs = arguments("decoupled")
    given = scan._shapes(inputs, False, False, True)
    given[position] = given[position][..., :-1]
    with pytest.raises(ValueError, match="do not fit"):
        torch.ops.seqconform.prizma_gpu_scan_backward(inputs, given[2:], given[:2], False, False)
