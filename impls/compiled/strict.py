"""torch.compile with one graph for all shapes, and no way of falling back to eager.

    @strict("rows width", "width")
    def scaled(x: Tensor, weight: Tensor) -> Tensor:
        return x * weight

Write a small function of float tensors that returns one tensor and has no options, and name the
axes of each argument; flatten leading axes into rows before the call. Pass a constant that varies
as a tensor with no axes (""). The function costs one graph, and a second once a gradient is asked
for. A call costs some tens of microseconds, so a decoding loop is better served by native.py.

What would otherwise multiply the graphs is settled here:

- Sizes: the graph is traced on example sizes that are large and all different, with sizes 0 and 1
  not special. So neither the code nor its speed depends on which call came first.
- Strides, views, Parameters, requires_grad, autocast: the graph sees contiguous detached tensors
  with autograd off. The backward graph recomputes the function and gives every gradient.
- 16-bit floats are computed in float32. float64 and each thread count have graphs of their own.
"""

import math
import threading
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import torch
from torch import Tensor

from impls.compiled.checks import check_shapes, compute_dtype, needs_gradient
from impls.compiled.toolchain import find_compiler

_EXAMPLE_SIZES = (1021, 251, 61, 13, 7, 5)  # for the axes, in their order of appearance
_INDUCTOR_OPTIONS = {"cpp.dynamic_threads": True, "compile_threads": 1}

FUNCTIONS: list["StrictFunction"] = []


class NotCompiledError(RuntimeError):
    """A function ran eagerly, where its compiled code should have."""


class Graph:
    """One function under torch.compile, counting its compilations and its compiled runs."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self.name = name
        self.compilations = 0
        self.runs = 0
        self._this_thread = threading.local()
        # Dynamo keeps its cache and its recompile limit per code object, and closures share one.
        code = function.__code__.replace(co_name=name)
        own = FunctionType(code, function.__globals__, name, None, function.__closure__)
        self._compiled = torch.compile(own, backend=self._backend, fullgraph=True, dynamic=True)

    def _backend(self, module: torch.fx.GraphModule, inputs: list[Any]) -> Callable[..., Any]:
        from torch._inductor import compile as inductor  # takes seconds to import

        generated = inductor(module, inputs, _INDUCTOR_OPTIONS)
        self.compilations += 1

        def run(*arguments: Any) -> Any:
            self.runs += 1
            self._this_thread.ran = True
            return generated(*arguments)

        return run

    def __call__(self, *tensors: Tensor) -> Any:
        self._this_thread.ran = False
        result = self._compiled(*tensors)
        if not self._this_thread.ran:
            raise NotCompiledError(
                f"{self.name} ran eagerly. Unset TORCHDYNAMO_DISABLE, TORCH_COMPILE_DISABLE and "
                "suppress_errors, and leave torch.compiler's stance at its default; or use the "
                "reference implementation"
            )
        return result


class StrictFunction:
    """What `strict` returns. `graphs` holds what has been compiled so far."""

    def __init__(self, function: Callable[..., Tensor], layouts: Sequence[str]) -> None:
        self.eager = function
        self.graphs: dict[tuple[str, torch.dtype, int], Graph] = {}
        names = function.__code__.co_varnames[: function.__code__.co_argcount]
        self._layouts = dict(zip(names, layouts, strict=True))
        self._tracing = threading.Lock()

    def __call__(self, *tensors: Tensor) -> Tensor:
        pairs = zip(self._layouts.items(), tensors, strict=True)
        check_shapes(**{name: (tensor, layout) for (name, layout), tensor in pairs})
        if needs_gradient(*tensors):
            return _Differentiable.apply(self, *tensors)
        return self.run("forward", tensors).to(tensors[0].dtype)

    def run(self, direction: str, tensors: Sequence[Tensor]) -> Any:
        dtype = compute_dtype("the first input", tensors[0])
        key = (direction, dtype, torch.get_num_threads())
        with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
            with self._tracing:
                if key not in self.graphs:
                    self.graphs[key] = self._trace(direction, dtype)
            return self.graphs[key](*(_plain(tensor, dtype) for tensor in tensors))

    def _trace(self, direction: str, dtype: torch.dtype) -> Graph:
        from torch.fx.experimental import _config as shape_config

        find_compiler()
        function = self.eager
        layouts = [layout.split() for layout in self._layouts.values()]
        axes = dict.fromkeys(axis for layout in layouts for axis in layout)
        sizes = {axis: _EXAMPLE_SIZES[place] for place, axis in enumerate(axes)}
        examples = [torch.ones([sizes[axis] for axis in each], dtype=dtype) for each in layouts]

        def gradients(*tensors: Tensor) -> Any:
            return torch.func.vjp(function, *tensors[:-1])[1](tensors[-1])

        if direction == "backward":
            examples.append(torch.ones(function(*examples).shape, dtype=dtype))
        name = f"{function.__name__}_{direction}"
        graph = Graph(gradients if direction == "backward" else function, name)
        with shape_config.patch(backed_size_oblivious=True):  # type: ignore[attr-defined]
            graph(*examples)
        return graph


def _plain(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """The same values in the one form that the graph's guards accept."""
    if tensor.dtype != dtype or tensor.is_inference() or not tensor.is_contiguous():
        tensor = tensor.to(dtype, memory_format=torch.contiguous_format, copy=True)
    # The guards see the stride of an axis of size 1, which is_contiguous ignores.
    strides = [math.prod(tensor.shape[axis + 1 :]) for axis in range(tensor.ndim)]
    return tensor.as_strided(tensor.shape, strides).detach()


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, function: StrictFunction, *tensors: Tensor) -> Tensor:
        ctx.function = function
        ctx.save_for_backward(*tensors)
        return function.run("forward", tensors).to(tensors[0].dtype)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return None, *ctx.function.run("backward", (*ctx.saved_tensors, gradient))


def strict(*layouts: str) -> Callable[[Callable[..., Tensor]], StrictFunction]:
    """Compile the decorated function at its first call. The module's docstring has the rules."""

    def decorate(function: Callable[..., Tensor]) -> StrictFunction:
        FUNCTIONS.append(StrictFunction(function, layouts))
        return FUNCTIONS[-1]

    return decorate


def compilations() -> int:
    """How many graphs all strict functions have compiled in this process."""
    return sum(graph.compilations for each in FUNCTIONS for graph in each.graphs.values())
