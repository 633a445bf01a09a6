"""What a GPU or a Mac would do to the worker, played by stand-ins on a CPU."""

import itertools
import mmap
import signal
import sys
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch

from seqconform.conformance.worker.failures import describe_error
from seqconform.conformance.worker.host import Host
from seqconform.conformance.worker.layouts import all_laid_out
from tests.grader.test_broken_adapters import still_running, wait_for
from tests.user import CAUSAL, OUTPUT, STATE, only, scan_adapter

# As on CUDA, a bad launch returns as usual. From then on, all that waits for the device raises.
STICKY_CUDA = """
import types
cuda = types.SimpleNamespace(is_initialized=lambda: True, broken=False)

def synchronize():
    if cuda.broken:
        raise RuntimeError("the device has a fault")

cuda.synchronize = synchronize
sys.modules["torch"] = types.SimpleNamespace(cuda=cuda)
"""
BAD_LAUNCH = """
synchronize()
if q.shape[2] > 1 and not os.path.exists("launched"):
    open("launched", "w")
    cuda.broken = True
"""


@pytest.mark.parametrize("then", ["pass", "synchronize()"])
def test_a_fault_is_blamed_on_its_call_and_on_no_later_one(user, then):
    source = scan_adapter(f"{BAD_LAUNCH}    {then}") + STICKY_CUDA
    ran = user.grade(source, "--profile=quick", *only(OUTPUT, STATE, CAUSAL))
    assert ran.statuses(OUTPUT, STATE, CAUSAL) == ["error", "pass", "pass"]
    assert "the device has a fault" in ran.results[OUTPUT]["message"]
    (user.folder / "launched").unlink()
    case = ran.out / ran.results[OUTPUT]["counterexample"]["file"]
    replayed = user.run("replay", case, "adapter.py")
    assert (replayed.status, "the device has a fault" in replayed.printed) == (1, True)


def host_of(user, monkeypatch, framework, device, body="raise ValueError('bad input')", top=""):
    monkeypatch.setattr(sys, "path", list(sys.path))
    source = f"{top}\ndef run():\n    {body}\nFRAMEWORK, OPERATIONS = {framework!r}, {{'a.b': run}}"
    host = Host(str(user.write("adapter.py", source)))
    return host, host.answer({"action": "load", "dtype": "float32", "device": device})


CALL = {
    "action": "call",
    "owner": None,
    "name": "a.b",
    "arguments": [],
    "outputs": [["x", "plain"]],
}


@pytest.fixture
def cuda(monkeypatch):
    """Two GPUs, whose tensors stay on the CPU."""
    state = SimpleNamespace(current=0, broken=False)

    def set_device(index):
        if index > 1:
            raise RuntimeError("CUDA error: invalid device ordinal\nand much advice")
        state.current = index

    def to(tensor, *_, **__):
        if state.broken:
            raise RuntimeError("CUDA error: misaligned address")
        return tensor

    monkeypatch.setattr(torch.Tensor, "to", to)
    monkeypatch.setattr(torch.backends, "cudnn", SimpleNamespace())
    stand_ins = {
        "is_available": lambda: True,
        "set_device": set_device,
        "current_device": lambda: state.current,
        "get_device_name": str,
        "synchronize": lambda device: None,
    }
    for name, function in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, function)
    return state


def test_the_chosen_gpu_is_current_at_import_and_in_calls(user, monkeypatch, cuda):
    top = "import torch; first = torch.cuda.current_device()"
    body = "return [first, torch.cuda.current_device()]"
    host, _ = host_of(user, monkeypatch, "torch", "cuda:1", body, top)
    assert host.answer(CALL)["results"] == [[1, 1]]
    _, loaded = host_of(user, monkeypatch, "torch", "cuda:2")
    assert loaded == {"malformed": "--device cuda:2: CUDA error: invalid device ordinal"}


def test_an_error_is_fatal_only_if_torch_can_then_do_no_work(user, monkeypatch, cuda):
    host, _ = host_of(user, monkeypatch, "torch", "cuda")
    assert "fatal" not in host.answer(CALL)
    cuda.broken = True
    assert host.answer(CALL).items() >= {"raised": "ValueError: bad input", "fatal": True}.items()


def test_an_error_is_fatal_only_if_jax_can_then_do_no_work(user, monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", jax := MagicMock(__version__="0", Array=()))
    jax.numpy = np
    host, _ = host_of(user, monkeypatch, "jax", "cuda")
    assert "fatal" not in host.answer(CALL)
    (jax.device_put() + 1).block_until_ready.side_effect = RuntimeError("ILLEGAL_ADDRESS")
    assert host.answer(CALL)["fatal"]


@pytest.mark.parametrize("framework", ["numpy", "torch"])
def test_metal_becomes_the_default_device_of_mlx(user, monkeypatch, framework):
    monkeypatch.setitem(sys.modules, "mlx", MagicMock(__spec__="mlx"))
    monkeypatch.setitem(sys.modules, "mlx.core", mlx := MagicMock())
    host, _ = host_of(user, monkeypatch, framework, "metal", "return 1")
    mlx.set_default_device.assert_called_once_with(mlx.gpu)
    assert host.answer(CALL)["results"] == [1]
    mlx.metal.is_available.return_value = False
    assert "needs MLX" in host_of(user, monkeypatch, framework, "metal")[1]["malformed"]


def raising(error):
    def fail():
        raise error

    return fail


@pytest.mark.parametrize(
    ("fail", "lacks_memory"),
    [
        (lambda: torch.empty(2**60), True),
        (lambda: np.empty(2**58), True),
        (lambda: mmap.mmap(-1, 2**60), True),
        (raising(RuntimeError("std::bad_alloc")), True),
        (raising(RuntimeError("CUDA error: out of memory")), True),
        (raising(RuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 8 bytes.")), True),
        (raising(RuntimeError("[metal::malloc] Attempting to allocate 99 bytes")), True),
        (raising(RuntimeError("[malloc] Unable to allocate 99 bytes.")), True),
        (raising(RuntimeError("CUDA error: an illegal memory access was encountered")), False),
        (raising(RuntimeError("out of resource: shared memory, Required: 9")), False),
        (lambda: torch.empty(-1), False),
    ],
)
def test_lack_of_memory_is_told_from_other_errors(fail, lacks_memory):
    with pytest.raises((MemoryError, OSError, RuntimeError)) as raised:
        fail()
    assert describe_error(raised.value)["raised"].startswith("MemoryError") == lacks_memory


def test_views_that_are_far_apart_share_one_buffer_and_no_value():
    shapes = [(3, 5, 2, 7), (3, 5, 4), (9, 2, 3), (2, 70, 1), (4,)]
    dtypes = itertools.cycle([torch.bfloat16, torch.float32])
    given = [torch.randn(shape).to(next(dtypes)) for shape in shapes]
    views = all_laid_out(given, "far apart")
    assert all(map(torch.equal, views, given))
    assert all(x.stride(0) * (len(x) - 1) > 2**32 for x in views[:4])
    (size,) = {
        x.untyped_storage().data_ptr(): x.untyped_storage().nbytes() for x in views[:4]
    }.values()
    assert size < 16.01 * 2**30
    on_a_gpu = all_laid_out([x.to("meta") for x in given[:4]], "far apart")
    assert [x.untyped_storage().nbytes() for x in on_a_gpu] == [size] * 4


# An interpreter as on macOS, where a wait for POLLHUP alone never ends once data has come.
MACOS = f"""#!{sys.executable}
import runpy, select, sys, time
import ctypes, resource, threading
linux_poll = select.poll

class Poll:
    def register(self, file, events):
        self.poller = linux_poll()
        self.poller.register(file, events)

    def poll(self, timeout=None):
        return time.sleep(120) if timeout is None else self.poller.poll(timeout)

select.poll, sys.platform, sys.argv = Poll, "darwin", sys.argv[2:]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def test_on_macos_a_killed_grader_leaves_no_worker_and_no_child(user):
    user.write("python", MACOS).chmod(0o755)
    body = """
    child = subprocess.Popen(["sleep", "120"])
    open("noted", "w").write(f"{os.getpid()} {child.pid}"); os.rename("noted", "pids")
    time.sleep(120)
    """
    user.write("adapter.py", scan_adapter(body))
    with user.start("grade", "adapter.py", "--python=./python", *only(CAUSAL)) as process:
        wait_for((user.folder / "pids").exists)
        assert len(still_running(user)) == 2
        process.send_signal(signal.SIGKILL)
        wait_for(lambda: not still_running(user))
