"""Replays decoding steps as CUDA graphs. See docs/gpu.md for what has run.

A graph here is a pure function: arguments are copied into its buffers and results are copied out.
So a state stays an immutable value, and any number of requests can share one graph.
"""

import functools
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from impls.language_model import LanguageModel

MOST_GRAPHS = 64  # per model; each holds its own working memory
Results = Sequence[Tensor]

# Kept beside the models, which can then be copied and pickled like any other.
_GRAPHS: "WeakKeyDictionary[nn.Module, Graphs]" = WeakKeyDictionary()


def can_replay(tokens: Tensor) -> bool:
    """Whether this call is a decoding step on a GPU, outside any graph of the caller's."""
    return (
        tokens.shape[1] == 1
        and _can_capture_on(tokens.device)
        and not torch.is_grad_enabled()
        and not torch.is_autocast_enabled(tokens.device.type)
    )


def _can_capture_on(device: torch.device) -> bool:
    return device.type == "cuda" and not torch.cuda.is_current_stream_capturing()


def _current_stream(device: torch.device) -> Hashable:
    return torch.cuda.current_stream(device)


@functools.cache
def _side_stream(current: torch.cuda.Stream) -> torch.cuda.Stream:
    """Capture needs a stream of its own, and cuBLAS keeps a workspace for each one."""
    return torch.cuda.Stream(current.device)


def _capture(
    run: Callable[[], Results], device: torch.device
) -> tuple[Callable[[], None], Results]:
    """Record `run`; return what replays it, and the tensors that each replay fills."""
    graph, current = torch.cuda.CUDAGraph(), torch.cuda.current_stream(device)
    side = _side_stream(current)
    with torch.cuda.device(device):
        # Libraries set up each stream at its first use, which they cannot do during a capture.
        side.wait_stream(current)
        with torch.cuda.stream(side):
            run()
        with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
            results = run()
        current.wait_stream(side)
    return graph.replay, results


class _Constants(TorchFunctionMode):
    """Uploads each table of Python numbers once, because a capture forbids copies from the host."""

    def __init__(self) -> None:
        super().__init__()
        self.tables: dict[str, Tensor] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func not in (torch.tensor, Tensor.new_tensor):
            return func(*args, **kwargs)
        *like, data = args
        values = data.tolist() if hasattr(data, "tolist") else data
        key = repr(([(each.dtype, each.device) for each in like], values, kwargs))
        if key not in self.tables:
            self.tables[key] = func(*args, **kwargs)
        return self.tables[key]


class _Graph:
    def __init__(self, function: Callable[..., Results], arguments: Sequence[Any]) -> None:
        fixed = [each.clone() if isinstance(each, Tensor) else each for each in arguments]
        self._inputs = [each for each in fixed if isinstance(each, Tensor)]
        self._constants = _Constants()  # the graph reads its tables for as long as it lives

        def run() -> Results:
            with self._constants:
                return function(*fixed)

        self._replay, self._results = _capture(run, self._inputs[0].device)

    def __call__(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        for buffer, tensor in zip(self._inputs, tensors, strict=True):
            buffer.copy_(tensor)
        self._replay()
        return [result.clone() for result in self._results]


def _addresses(module: nn.Module) -> list[int]:
    """Where the weights are. `parameters()` would cost a good part of a step."""
    found, pending = [], [module]
    for each in pending:
        for tensors in (each._parameters, each._buffers):
            found += [tensor.data_ptr() for tensor in tensors.values() if tensor is not None]
        pending += [child for child in each._modules.values() if child is not None]
    return found


class Graphs:
    """The graphs of one model. They run on a twin that shares its weights' memory.

    A change to a weight in place is seen by the next replay. A weight that has moved makes `of`
    start afresh.
    """

    _lock = threading.Lock()  # CUDA allows a process one capture at a time

    def __init__(self, model: LanguageModel[Any, Any], twin_type: type[nn.Module]) -> None:
        self._addresses = _addresses(model)
        self._graphs: OrderedDict[Hashable, _Graph] = OrderedDict()
        with torch.inference_mode(False), torch.device("meta"):
            self._twin = twin_type(model.config).requires_grad_(False)
            self._twin.load_state_dict(model.state_dict(), assign=True)

    @classmethod
    def of(cls, model: LanguageModel[Any, Any], twin_type: type[nn.Module]) -> "Graphs":
        graphs = _GRAPHS.get(model)
        if graphs is None or graphs._addresses != _addresses(model):
            graphs = _GRAPHS[model] = cls(model, twin_type)
        return graphs

    def call(self, method: str, *arguments: Any) -> list[Tensor]:
        """The twin's `method`, with one graph per shape of tensors and value of the others."""
        tensors = [each for each in arguments if isinstance(each, Tensor)]
        kinds = ((it.shape, it.dtype) if isinstance(it, Tensor) else it for it in arguments)
        # Two streams would race for one graph's buffers.
        key = (method, _current_stream(tensors[0].device), *kinds)
        with self._lock, torch.inference_mode(False), torch.no_grad():
            if key not in self._graphs:
                self._graphs[key] = _Graph(getattr(self._twin, method), arguments)
            self._graphs.move_to_end(key)
            if len(self._graphs) > MOST_GRAPHS:
                self._graphs.popitem(last=False)
            return self._graphs[key](tensors)


class Graphed(nn.Module):
    """A model that gives up its graphs, and the GPU memory behind them, when it is moved."""

    def _apply(self, *arguments: Any, **options: Any) -> Any:
        _GRAPHS.pop(self, None)
        return super()._apply(*arguments, **options)  # type: ignore[no-untyped-call]
