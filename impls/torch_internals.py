"""The private parts of torch that the models use, where it has no public way or a slower one.

tests/compiled/test_torch_internals.py holds them to what we assume, and tests/gpu/test_engine.py
and test_tracing.py do for those that compile. Run them on a new torch before adding it to `TESTED`.
The first also covers three that stay beside their users: the dicts of `nn.Module`
(weight_table.py), `Module._apply` (engine.py), and the flag that spares a gradient of zeros
(operators.py).
"""

import importlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn.modules import module as torch_modules
from torch.utils import _pytree

TESTED = ("2.13",)
IS_TESTED = ".".join(torch.__version__.split(".")[:2]) in TESTED


def same_form_as(tensors: Sequence[Tensor]) -> Callable[..., bool] | None:
    """A fast test that its arguments match these in type, dtype, device, shape and strides.

    A wrong yes would let a kernel read out of bounds, so an untested torch gets None.
    """
    if not IS_TESTED:
        return None
    from torch._C._dynamo.guards import TensorGuards

    return TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check


def has_global_forward_hooks() -> bool:
    return bool(torch_modules._global_forward_hooks or torch_modules._global_forward_pre_hooks)


def in_forward_mode() -> bool:
    """Whether tensors may carry tangents, as inside `forward_ad.dual_level`."""
    return forward_ad._current_level >= 0


def in_func_transform() -> bool:
    """Whether the caller is inside `torch.func.vmap`, `grad` or the like."""
    return torch._C._are_functorch_transforms_active()


def assert_in_graph(holds: Tensor, message: str) -> None:
    """An assertion that a traced graph keeps, and that raises RuntimeError when the graph runs."""
    torch._assert_async(holds, message)


def outside_the_graph(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` eagerly under `torch.compile`, unless the caller has asked for one graph."""
    if torch.compiler.is_dynamo_compiling() and _may_break_the_graph():
        return _call_eagerly(function, *arguments)
    return function(*arguments)


def _may_break_the_graph() -> bool:
    from torch._dynamo.symbolic_convert import InstructionTranslator

    tracer = InstructionTranslator.current_tx()
    return not (tracer.one_graph or tracer.error_on_graph_break or tracer.export)


# These are `torch.compiler.assume_constant_result` and `disable`, which import for two seconds.
_may_break_the_graph._dynamo_marked_constant = True  # type: ignore[attr-defined]


@torch._disable_dynamo  # type: ignore[attr-defined]
def _call_eagerly(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


def clone_tensors(tree: Any) -> Any:
    """Nested tuples, lists and dicts, with a copy of each tensor."""
    return _pytree.tree_map_only(Tensor, Tensor.clone, tree)


def zero_all(tensors: list[Tensor]) -> None:
    torch._foreach_zero_(tensors)


def copy_all(targets: list[Tensor], sources: list[Tensor]) -> None:
    torch._foreach_copy_(targets, sources)


def mark_static(buffer: Tensor) -> Tensor:
    """Let a CUDA graph write to `buffer`. It may write to no other input."""
    torch._dynamo.mark_static_address(buffer, guard=False)
    return buffer


def compile_for_all_sizes(function: Callable[..., Any], mode: str) -> Callable[..., Any]:
    """`function` compiled for every size of its tensors, apart from 0 and 1."""
    shapes = importlib.import_module("torch.fx.experimental._config")  # which takes seconds
    graph = torch.compile(function, dynamic=True, mode=mode)
    # All models share a function's variants, so torch's limit of 8 would soon leave some eager.
    constants = {"specialize_int": True, "specialize_float": True, "recompile_limit": 256}

    def call(*arguments: Any) -> Any:
        # Sizes that happen to be equal at the first call must not be taken for one size.
        with torch._dynamo.config.patch(constants), shapes.patch(use_duck_shape=False):
            return graph(*arguments)

    return call
