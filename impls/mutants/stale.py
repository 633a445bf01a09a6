"""A fault that any model can have."""

import copy
from collections.abc import Callable
from typing import Any


def with_first_weights(method: Callable[..., Any]) -> Callable[..., Any]:
    """`method`, run on a copy of the model as it was at the first call."""

    def call(model: Any, *arguments: Any) -> Any:
        if "packed" not in vars(model):
            vars(model)["packed"] = copy.deepcopy(model)
        return method(vars(model)["packed"], *arguments)

    return call
