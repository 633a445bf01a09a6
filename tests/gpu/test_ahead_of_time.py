"""Compiles for sm_90, without a GPU, exactly what the launcher would run on one."""

import re
from types import SimpleNamespace

import pytest
import torch

triton = pytest.importorskip("triton")
if triton.knobs.runtime.interpret:
    pytest.skip("the interpreter compiles nothing", allow_module_level=True)

import triton.language as tl  # noqa: E402
from triton.backends.compiler import GPUTarget  # noqa: E402

from seqconform.impls.compiled.prizma.gpu import scan  # noqa: E402

PORTABLE_SHARED_MEMORY = 48 * 1024  # what every CUDA device gives a block
TENSOR_CORE_OR_TF32 = re.compile(r"\.tf32\b|\b(wg|w)?mma\.")


@pytest.fixture
def compiled(monkeypatch):
    """Turns each launch into a compilation, and collects the results."""
    h100 = SimpleNamespace(
        get_current_device=lambda: "sm_90",
        get_current_stream=lambda device: None,
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
    )
    kernels, launch = [], triton.JITFunction.run

    def compile_only(function, *arguments, **options):
        kernels.append(launch(function, *arguments, **options | {"warmup": True}))

    monkeypatch.setattr(triton.runtime.driver, "_active", h100)
    monkeypatch.setattr(triton.JITFunction, "run", compile_only)
    monkeypatch.setattr(scan, "_check_device", lambda q: None)
    return kernels


def launch_all(keys, values, length=100, error_gated=False, dtype=torch.float32):
    tokens = (2, 4, length)
    shapes = [(*tokens, keys)] * 2 + [(*tokens, values)] + [tokens] * 3 + [(2, 4, values, keys)]
    inputs = [torch.zeros(shape, dtype=dtype) for shape in shapes]
    scan.fused_scan(*inputs, error_gated=error_gated)
    out, _ = scan.fused_scan(*(each.requires_grad_() for each in inputs), error_gated=error_gated)
    out.sum().backward()


@pytest.mark.parametrize("error_gated", [False, True])
@pytest.mark.parametrize(
    ("keys", "values", "dtype"),
    [
        (64, 64, torch.float32),
        (288, 32, torch.float32),
        (5, 3, torch.float32),
        (9, 40, torch.float64),
    ],
)
def test_every_kernel_compiles_without_tf32(compiled, keys, values, dtype, error_gated):
    launch_all(keys, values, error_gated=error_gated, dtype=dtype)
    assert [kernel.name for kernel in compiled] == ["forward", "forward", "backward"]
    for kernel in compiled:
        assert ".target sm_90" in kernel.asm["ptx"]
        assert kernel.asm["cubin"]
        assert not TENSOR_CORE_OR_TF32.search(kernel.asm["ptx"])
        assert kernel.metadata.shared <= PORTABLE_SHARED_MEMORY


@pytest.mark.parametrize("kernel", ["forward", "backward"])
def test_a_memory_that_the_gpu_cannot_hold_is_refused_by_its_size(compiled, monkeypatch, kernel):
    def launch(function, *arguments, **options):
        if function.__name__ == kernel:
            raise triton.OutOfResources(196_732, 166_912, "shared memory")

    monkeypatch.setattr(triton.JITFunction, "run", launch)
    with pytest.raises(NotImplementedError, match=r"K=4200 is too wide.*196,732 of shared memory"):
        launch_all(4200, 8, length=2)


def test_a_new_length_compiles_nothing(compiled):
    for length in (100, 1, 16, 257):
        launch_all(64, 64, length)
    assert len({kernel.hash for kernel in compiled}) == 3


@triton.jit
def square(x):
    cells = x + 16 * tl.arange(0, 16)[:, None] + tl.arange(0, 16)
    tl.store(cells, tl.dot(tl.load(cells), tl.load(cells)))


def test_the_search_finds_the_tf32_of_a_default_product(compiled):
    square[(1,)](torch.zeros(16, 16))
    assert TENSOR_CORE_OR_TF32.search(compiled[0].asm["ptx"])
