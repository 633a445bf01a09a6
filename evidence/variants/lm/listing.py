"""Lists a model class as a variant or a mutant. It is built at the run's precision and seed."""

import copy
import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch
from torch import nn

from evidence.catalog import Entry


@dataclass(frozen=True, kw_only=True)
class ModelEntry(Entry):
    model_type: type[nn.Module]
    methods: tuple[str, ...] = ()  # if given, it is a black box with these alone

    def adapter_for(self, *, dtype: str, seed: int, **_: Any) -> SimpleNamespace:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            built = self.model_type().to(getattr(torch, dtype, torch.float32))

        def fresh() -> object:
            model = copy.copy(built)  # it shares the layers, and nothing that is set on it later
            offered = {name: getattr(model, name) for name in self.methods}
            return SimpleNamespace(**offered) if offered else model

        return SimpleNamespace(FRAMEWORK="torch", GRADIENTS=False, OPERATIONS={"lm.model": fresh})


def listed(*breaks: str, **fields: Any) -> Callable[[type[nn.Module]], ModelEntry]:
    """As `catalog.entry`, for the class `SomeName`, which becomes `lm_some_name`."""

    def describe(model_type: type[nn.Module]) -> ModelEntry:
        name = "lm" + re.sub(
            r"[A-Z]", lambda capital: f"_{capital[0].lower()}", model_type.__name__
        )
        description = inspect.cleandoc(model_type.__doc__ or "").partition("\n")[0]
        return ModelEntry(name, description, breaks, dict, "torch", model_type=model_type, **fields)

    return describe
