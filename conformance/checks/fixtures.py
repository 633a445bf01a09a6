"""Arguments that a property can name although a case does not store them, like pytest's."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Fixtures:
    """By name, the function that works an argument out from the case's entries and other fixtures.

    Each runs at most once for a case, and only if it is needed. An entry of the same name wins, and
    so does a parameter's default.
    """

    makers: Mapping[str, Callable[..., Any]] = field(default_factory=dict)

    def arguments(self, function: Callable[..., Any], known: dict[str, Any]) -> dict[str, Any]:
        """The values that `function` names. Those that have to be made are added to `known`."""
        parameters = inspect.signature(function).parameters
        for name, parameter in parameters.items():
            if name not in known and name in self.makers and parameter.default is parameter.empty:
                known[name] = self.makers[name](**self.arguments(self.makers[name], known))
        return {name: known[name] for name in parameters if name in known}


NO_FIXTURES = Fixtures()
