"""Tells whether a module still has the methods that a native call stands in for."""

import inspect

from torch import nn

# A subclass may have its own of these, since no step calls them.
_OUTSIDE_STEPS = {"generate", "prefill", "init_state", "initialise", "bind_decoder"}


class StockMethods:
    """A class's methods as they are now, apart from those of every `nn.Module`."""

    def __init__(self, model_type: type[nn.Module]) -> None:
        self._methods = [
            (name, method)
            for name, method in inspect.getmembers(model_type, inspect.isfunction)
            if name not in _OUTSIDE_STEPS and not hasattr(nn.Module, name)
        ]

    def are_those_of(self, model: nn.Module) -> bool:
        """False after a subclass's override, and after a patch of the class or of the model."""
        own, fields = type(model), vars(model)
        return all(getattr(own, name) is it and name not in fields for name, it in self._methods)
