"""A whole model traces on CUDA tensors that have shapes and no memory."""

import ctypes
import importlib.util
import multiprocessing
import subprocess
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest
import torch
from torch._subclasses import FakeTensorMode

from seqconform.models import CompiledPrizmaLM, PrizmaConfig
from tests.compiled.models import pair

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("fla"), reason="needs the extra `gpu`")

# Indexing a tensor selects its device, and a build without CUDA has no means to do so.
IDLE_GUARD = """
#include <c10/core/impl/DeviceGuardImplInterface.h>
using Idle = c10::impl::NoOpDeviceGuardImpl<c10::DeviceType::CUDA>;
C10_REGISTER_GUARD_IMPL(CUDA, Idle);
"""


def pretend_to_have_an_ampere(library):
    if not torch.backends.cuda.is_built():
        root = Path(torch.__file__).parent
        command = ["g++", "-std=c++20", "-shared", "-fPIC", f"-I{root}/include", "-o", library]
        linked = [f"-L{root}/lib", "-lc10"]
        subprocess.run([*command, "-xc++", "-", *linked], input=IDLE_GUARD.encode(), check=True)
        ctypes.CDLL(library)
    importlib.import_module("fla.utils").IS_TF32_SUPPORTED = True


@pytest.fixture(scope="module")
def process(tmp_path_factory):
    """The pretence cannot be undone, so it gets a process of its own."""
    library = str(tmp_path_factory.mktemp("guard") / "guard.so")
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, pretend_to_have_an_ampere, (library,)) as pool:
        yield pool


def export_on_cuda(model, tracer):
    with FakeTensorMode(allow_non_fake_inputs=True):
        for module in model.modules():
            for name, it in [*module.named_parameters(recurse=False)]:
                fake = torch.empty(it.shape, dtype=it.dtype, device="cuda")
                setattr(module, name, torch.nn.Parameter(fake, requires_grad=False))
        tokens = torch.zeros(2, 70, dtype=torch.long, device="cuda")
    return torch.export.export(model, (tokens,), strict=tracer == "dynamo").graph


def traced_flags(options, dtype, tracer):
    """`error_gated` and `in_chunks` of each scan in the graph."""
    config = PrizmaConfig(vocab=11, d_model=32, n_layers=2, n_heads=2, gated=True, **options)
    graph = export_on_cuda(CompiledPrizmaLM(config).to(dtype), tracer)
    scan = torch.ops.seqconform.prizma_gpu_scan.default
    return [node.args[1:3] for node in graph.nodes if node.target == scan]


@pytest.mark.parametrize(
    ("options", "dtype", "tracer", "flags"),
    [
        ({}, torch.bfloat16, "dynamo", (False, True)),
        ({}, torch.bfloat16, "export", (False, True)),
        ({}, torch.float32, "dynamo", (False, False)),
        ({"n_delta": 2}, torch.float16, "dynamo", (False, True)),
        ({"decoupled_gate": True}, torch.bfloat16, "export", (False, False)),
        ({"surprise_gate": True}, torch.bfloat16, "dynamo", (True, False)),
    ],
)
@pytest.mark.slow
def test_each_layer_has_one_scan(process, options, dtype, tracer, flags):
    assert process.submit(traced_flags, options, dtype, tracer).result() == [flags] * 2


def traced_devices(architecture):
    model = pair(architecture, torch.float32)[0]
    if architecture == "thretnet":  # all its layers trace alike
        cells = [cell for cell in model.rows.by_regions() if cell[1] == 0]
        model.rows.by_regions = lambda: cells
    graph = export_on_cuda(model, "dynamo")
    # Only where there is no real GPU does a tracer first make its constants on the CPU.
    calls = (node for node in graph.nodes if node.op == "call_function")
    results = (node.meta.get("val") for node in calls if "lift_fresh" not in node.name)
    return {x.device.type for x in results if torch.is_tensor(x)}


@pytest.mark.parametrize("architecture", ["prisme", "thretnet"])
@pytest.mark.slow
def test_nothing_in_the_graph_leaves_the_gpu(process, architecture):
    assert process.submit(traced_devices, architecture).result() == {"cuda"}
