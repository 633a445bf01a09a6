"""Steps into a torch call between two of its operations, at the same place on every run."""

from __future__ import annotations

import concurrent.futures
import contextlib
import itertools
import sys
from collections.abc import Callable, Iterator
from typing import Any

from .frameworks import is_tensor
from .wire import leaves

_LOCKED_SECONDS = 0.25  # a second call that takes longer may be waiting for the first one's lock


@contextlib.contextmanager
def _after_each_allocation(torch: Any, act: Callable[[int], None]) -> Iterator[None]:
    """`act(count)` follows each operation that makes a new tensor. The count starts at 1."""
    counts = itertools.count(1)

    def run(_mode: Any, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        given = {id(each) for each in leaves([args, kwargs])}
        made = [x for x in leaves(result) if is_tensor(x) and id(x) not in given]
        if function.__name__ != "__get__" and any(x._base is None for x in made):
            act(next(counts))
        return result

    mode = type("Interfering", (torch.overrides.TorchFunctionMode,), {"__torch_function__": run})
    with eagerly(torch), mode():
        yield


def eagerly(torch: Any, stance: str = "force_eager") -> Any:
    """torch.compile would trace a mode. Importing it takes seconds, so only its users pay."""
    compiles = "torch._dynamo" in sys.modules and hasattr(torch._dynamo, "set_stance")  # from 2.6
    return torch.compiler.set_stance(stance) if compiles else contextlib.nullcontext()


def out_of_memory(torch: Any, call: Callable[[], Any], at: int) -> Any:
    """Make the call, and have its allocation number `at` fail."""

    def fail(count: int) -> None:
        if count == at:
            raise RuntimeError("out of memory (simulated by the grader)")

    with _after_each_allocation(torch, fail):
        return call()


def start_on_a_thread(
    torch: Any, device: Any, call: Callable[[], Any]
) -> concurrent.futures.Future[Any]:
    def run() -> Any:
        if device.type == "cuda":  # the device and the mode of gradients are each thread's own
            torch.cuda.set_device(device)
        with torch.no_grad():
            return call()

    pool = concurrent.futures.ThreadPoolExecutor(1)
    future = pool.submit(run)
    pool.shutdown(wait=False)
    return future


def beside(torch: Any, device: Any, call: Callable[[], Any], other: Callable[[], Any]) -> Any:
    """Make the call. After its allocations 1, 2, 4, 8 and so on, another thread makes `other`."""
    started: list[concurrent.futures.Future[Any]] = []

    def switch(count: int) -> None:
        if count & (count - 1) == 0 and all(each.done() for each in started):
            started.append(start_on_a_thread(torch, device, other))
            concurrent.futures.wait(started, _LOCKED_SECONDS)

    try:
        with _after_each_allocation(torch, switch):
            return call()
    finally:
        for each in started:
            each.result()
