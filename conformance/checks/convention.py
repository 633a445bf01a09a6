"""Another way to pass an operation's arguments, to see whether the code was written for that."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from seqconform.spec.operation import Operation, Value
from seqconform.spec.tensor import Array


@dataclass(frozen=True)
class Convention:
    says: str
    expects: Mapping[str, Callable[[Array], Array]] = field(
        default_factory=dict
    )  # as a Departure's
    transposed: Collection[str] = ()  # the arguments and results whose last two axes change places

    def __add__(self, other: "Convention") -> "Convention":
        return Convention(
            f"{self.says}; and {other.says}",
            {**self.expects, **other.expects},
            (*self.transposed, *other.transposed),
        )

    def call(
        self, invoke: Callable[..., Any], operation: Operation, arguments: Sequence[Any]
    ) -> Any:
        """`invoke(operation, arguments)` by this convention, with the contract's results."""
        given = [
            self._swapped(value, self.expects[value.name](x) if value.name in self.expects else x)
            for value, x in zip(operation.inputs, arguments, strict=True)
        ]
        sides = {"inputs": operation.inputs, "outputs": operation.outputs}
        theirs = {side: tuple(map(self._contract, values)) for side, values in sides.items()}
        results = invoke(operation.model_copy(update=theirs), given)
        if len(operation.outputs) == 1:
            return self._swapped(operation.outputs[0], results)
        return tuple(map(self._swapped, operation.outputs, results))

    def _swapped(self, value: Value, array: Any) -> Any:
        return np.ascontiguousarray(array.mT) if value.name in self.transposed else array

    def _contract(self, value: Value) -> Value:
        swapped = value.model_copy(update={"shape": _last_two_swapped(value.shape)})
        return swapped if value.name in self.transposed else value


def _last_two_swapped(shape: tuple[str, ...]) -> tuple[str, ...]:
    return (*shape[:-2], *shape[:-3:-1])


def transposed_states(operation: Operation) -> list[Convention]:
    """One for each state: an argument that comes back as a result, with a matrix for each row."""
    results = {value.name for value in operation.outputs}
    return [
        Convention(
            f"it keeps {value.name} transposed, as [{','.join(_last_two_swapped(value.shape))}] "
            f"and not [{','.join(value.shape)}]",
            transposed=(value.name,),
        )
        for value in operation.inputs
        if value.name in results and value.kind == "float" and len(value.shape) > 2
    ]
