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

from impls.compiled.prizma.model import CompiledPrizmaLM
from spec.prizma.config import PrizmaConfig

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


def traced_flags(options, dtype, tracer):
    """`error_gated` and `in_chunks` of each scan in the graph."""
    config = PrizmaConfig(vocab=11, d_model=32, n_layers=2, n_heads=2, gated=True, **options)
    model = CompiledPrizmaLM(config).to(dtype)
    with FakeTensorMode(allow_non_fake_inputs=True):
        for module in model.modules():
            for name, it in [*module.named_parameters(recurse=False)]:
                fake = torch.empty(it.shape, dtype=it.dtype, device="cuda")
                setattr(module, name, torch.nn.Parameter(fake, requires_grad=False))
        tokens = torch.zeros(2, 70, dtype=torch.long, device="cuda")
    graph = torch.export.export(model, (tokens,), strict=tracer == "dynamo").graph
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
def test_each_layer_has_one_scan(process, options, dtype, tracer, flags):
    assert process.submit(traced_flags, options, dtype, tracer).result() == [flags] * 2
