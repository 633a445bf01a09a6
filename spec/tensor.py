"""The entries of a checkpoint."""

import math
from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

from numpy.typing import NDArray
from pydantic import Field

from seqconform.spec.clause import Frozen

Array: TypeAlias = NDArray[Any]
Weights: TypeAlias = Mapping[str, Array]


class TensorSpec(Frozen):
    """The shape and role of one named tensor."""

    shape: tuple[int, ...]
    role: Literal["parameter", "buffer", "indices"] = Field(
        default="parameter", description="Only parameters train. Indices are integers."
    )
    tied_to: str | None = Field(default=None, description="The tensor that this is an alias of.")


def parameters(layout: Mapping[str, TensorSpec]) -> dict[str, TensorSpec]:
    """The tensors that train, with a tied one listed once."""
    return {
        name: tensor
        for name, tensor in layout.items()
        if tensor.role == "parameter" and tensor.tied_to is None
    }


def count_parameters(layout: Mapping[str, TensorSpec]) -> int:
    return sum(math.prod(tensor.shape) for tensor in parameters(layout).values())


def layout_problems(
    layout: Mapping[str, TensorSpec], shapes: Mapping[str, tuple[int, ...]]
) -> list[str]:
    """List each missing, extra or misshapen tensor. A tied tensor may be stored under one name."""
    present = set(shapes)
    for name, tensor in layout.items():
        if tensor.tied_to and present & {name, tensor.tied_to}:
            present |= {name, tensor.tied_to}
    problems = [
        f"missing: {name} {list(tensor.shape)}"
        for name, tensor in layout.items()
        if name not in present
    ]
    for name, shape in shapes.items():
        if name not in layout:
            problems.append(f"extra: {name} {list(shape)}")
        elif shape != layout[name].shape:
            problems.append(f"misshapen: {name} is {list(shape)}, not {list(layout[name].shape)}")
    return problems
