"""A module that keeps the config that it was built from."""

from collections.abc import Collection
from typing import Any, Generic, TypeVar

from torch import nn

ConfigT = TypeVar("ConfigT")


class Configured(nn.Module, Generic[ConfigT]):
    """Its parts and kernels each read the config at their own time, so it cannot be replaced."""

    config: ConfigT

    def __init__(self, config: ConfigT) -> None:
        super().__init__()
        self.config = config

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "config" and vars(self).get(name, value) != value:
            raise AttributeError(
                "a model's config is fixed. For another, build "
                "type(model).from_weights(config, model.state_dict()). PRISME also takes "
                "max_budget, cost_weight and risk_weight in each call"
            )
        super().__setattr__(name, value)


ModuleT = TypeVar("ModuleT", bound=nn.Module)


def reconfigured(module: ModuleT, config: object, shared: Collection[nn.Module] = ()) -> ModuleT:
    """A twin with the same parameters and hooks, in which all but `shared` read another config."""
    if module in shared:
        return module
    twin = object.__new__(type(module))
    children = {
        name: reconfigured(child, config, shared) for name, child in module.named_children()
    }
    fields = nn.Module.__getstate__(module)
    vars(twin).update(fields, _modules=module._modules | children)
    if isinstance(module, Configured):
        vars(twin)["config"] = config
    return twin
