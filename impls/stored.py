"""A model as a config and named weights: building it from those, saving it and loading it."""

import copy
import functools
import os
import warnings
from collections.abc import Mapping
from typing import Any, ClassVar, Self, TypeVar

import torch
from pydantic import BaseModel
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from seqconform.impls.checkpoint import (
    CheckpointError,
    fit_weights,
    reading_checkpoint,
    save_checkpoint,
    untied,
)
from seqconform.impls.configured import Configured
from seqconform.spec.tensor import TensorSpec

ConfigT = TypeVar("ConfigT", bound=BaseModel)


class _SkipRandomFills(TorchFunctionMode):
    """Leaves tensors unfilled. Unlike the meta device, it lets a model build its fixed tables."""

    FILLS = (
        *(nn.init.normal_, nn.init.uniform_, nn.init.kaiming_uniform_),
        *(Tensor.normal_, Tensor.uniform_),
    )

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in self.FILLS:
            return args[0] if args else kwargs["tensor"]
        return func(*args, **(kwargs or {}))


class Stored(Configured[ConfigT]):
    """A subclass sets the three class attributes.

    Its constructor takes the config alone, and its `state_dict` follows `weight_layout`. Draw
    initial weights in place (`nn.init.normal_`), which is what `from_weights` skips.
    """

    architecture: ClassVar[str]
    config_type: ClassVar[type[BaseModel]]
    weight_layout: ClassVar["staticmethod[[Any], Mapping[str, TensorSpec]]"]

    def __init__(self, config: ConfigT) -> None:
        if not isinstance(config, self.config_type):
            wanted, given = self.config_type.__name__, type(config).__name__
            raise TypeError(f"config must be a {wanted}, not {given}")
        with warnings.catch_warnings(action="ignore"):  # they were given when it was made
            type(config).model_validate(vars(config))  # `model_copy` checks nothing
        super().__init__(config)

    @classmethod
    def _parse_config(cls, config: BaseModel | Mapping[str, Any]) -> Any:
        return cls.config_type.model_validate(config)

    @classmethod
    def from_seed(cls, config: ConfigT | Mapping[str, Any], seed: int) -> Self:
        """An untrained model that depends on `seed` alone; the global generator is left as is."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return cls(cls._parse_config(config))

    @classmethod
    def from_weights(
        cls, config: ConfigT | Mapping[str, Any], weights: Mapping[str, Tensor]
    ) -> Self:
        """A model that holds copies of `weights`, on their device and in their widest dtype."""
        parsed = cls._parse_config(config)
        layout = cls.weight_layout(parsed)
        if weights.keys() - layout.keys():  # a subclass may have added them
            with torch.random.fork_rng(devices=[]), torch.device("meta"):
                layout = cls(parsed)._layout_now()
        complete = fit_weights(layout, weights)
        floats = [tensor for tensor in complete.values() if tensor.is_floating_point()]
        dtype = functools.reduce(torch.promote_types, {tensor.dtype for tensor in floats})
        with torch.random.fork_rng(devices=[]), _SkipRandomFills():
            model = cls(parsed)
        model.to(floats[0].device, dtype).load_state_dict(complete)
        return model

    def state_dict(self, *arguments: Any, **options: Any) -> Any:
        """As part of another module's, it holds a copy of a tied head.

        Trainer hands that module's to safetensors, which refuses tensors that share memory.
        """
        weights = super().state_dict(*arguments, **options)
        if (prefix := options.get("prefix")) and not options.get("keep_vars"):
            for name in self._tied_now():
                weights[prefix + name] = weights[prefix + name].clone()
        return weights

    def trainable(self) -> dict[str, Tensor]:
        """The parameters by checkpoint name, with a tied one listed once."""
        tied, named = self._tied_now(), self.named_parameters(remove_duplicate=False)
        return {name: parameter for name, parameter in named if name not in tied}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the config and every tensor of `state_dict` to one safetensors file."""
        layout = type(self).weight_layout(self.config)
        save_checkpoint(path, self.architecture, self.config, layout, self.state_dict())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file that `save` wrote, onto the CPU."""
        with reading_checkpoint(path, cls.architecture, cls.config_type) as (config, weights):
            own = untied(cls.weight_layout(config), weights)
            usual = {name: tensor for name, tensor in weights.items() if name not in own}
            try:
                model = cls.from_weights(cls._parse_config(config), usual)
            except CheckpointError as error:
                advice = "If the saved model had other modules, add them and call load_weights."
                raise CheckpointError(f"{error}\n{advice}") from None
            if own:
                model._fill(weights)
            return model

    def load_weights(self, path: str | os.PathLike[str]) -> Self:
        """Fill this model, with any modules that were added to it, from a file of `save`."""
        with reading_checkpoint(path, self.architecture, self.config_type) as (config, weights):
            if differing := [name for name, it in config if it != getattr(self.config, name)]:
                raise CheckpointError(f"its config has another {', '.join(differing)}")
            self._fill(weights)
        return self

    def _fill(self, weights: Mapping[str, Tensor]) -> None:
        """A tie that the weights do not keep is cut."""
        layout = self._layout_now()
        cut = untied(layout, weights)
        layout |= {name: layout[name].model_copy(update={"tied_to": None}) for name in cut}
        for name, source in self._ties().items():
            if name in layout and name not in weights and source in weights:
                weights = {**weights, name: weights[source]}
        complete = fit_weights(layout, weights)
        for name in cut:
            self._set_parameter(name, copy.deepcopy(self.get_parameter(name)))
        self.load_state_dict(complete)

    def _layout_now(self) -> dict[str, TensorSpec]:
        tied = self._tied_now()
        return {
            name: TensorSpec(
                shape=tuple(tensor.shape),
                role="parameter" if tensor.is_floating_point() else "indices",
                tied_to=tied.get(name),
            )
            for name, tensor in self.state_dict().items()
        }

    def _ties(self) -> dict[str, str]:
        layout = type(self).weight_layout(self.config)
        return {name: entry.tied_to for name, entry in layout.items() if entry.tied_to}

    def _tied_now(self) -> dict[str, str]:
        held = dict(self.named_parameters(remove_duplicate=False))
        return {
            name: source
            for name, source in self._ties().items()
            if name in held and held[name] is held.get(source)
        }

    def _set_parameter(self, name: str, parameter: nn.Parameter) -> None:
        owner, _, leaf = name.rpartition(".")
        setattr(self.get_submodule(owner), leaf, parameter)

    # torch gives each name a parameter of its own when it leaves the meta device, or assigns.

    def _apply(self, *arguments: Any, **options: Any) -> Any:
        tied = self._tied_now()
        result = super()._apply(*arguments, **options)  # type: ignore[no-untyped-call]
        self._tie(tied)
        return result

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> Any:
        tied = self._tied_now()
        differing = untied(type(self).weight_layout(self.config), state_dict) if assign else []
        result = super().load_state_dict(state_dict, strict, assign)
        self._tie({name: tied[name] for name in tied if name not in differing})
        return result

    def _tie(self, ties: Mapping[str, str]) -> None:
        for name, source in ties.items():
            self._set_parameter(name, self.get_parameter(source))
