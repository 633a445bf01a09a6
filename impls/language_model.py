"""What every language model here shares: building from weights, files, and decoding."""

import functools
import inspect
import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, ClassVar, Generic, Self, TypeVar

import torch
from pydantic import BaseModel
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from seqconform.impls import cohorts
from seqconform.impls.checkpoint import fit_weights, load_checkpoint, save_checkpoint
from seqconform.impls.configured import Configured
from seqconform.impls.generation import decode, last_real
from seqconform.impls.sampling import Sampler, sample
from seqconform.impls.torch_internals import assert_in_graph
from seqconform.spec.tensor import TensorSpec

__all__ = ["LanguageModel", "check_count", "check_token_layout", "check_tokens", "sample"]

ConfigT = TypeVar("ConfigT", bound=BaseModel)
StateT = TypeVar("StateT")


def check_count(name: str, value: int, *, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int | torch.SymInt) or value < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}")


def check_token_layout(tokens: Tensor) -> None:
    if not isinstance(tokens, Tensor):
        raise TypeError(f"tokens must be a tensor, not {type(tokens).__name__}")
    if tokens.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"tokens must be int64 or int32, not {tokens.dtype}")
    if tokens.ndim != 2 or tokens.numel() == 0:
        raise ValueError(
            f"tokens must have shape [batch, length], both at least 1, not {list(tokens.shape)}"
        )


def check_tokens(tokens: Tensor, vocab: int, *, batch: int | None = None) -> None:
    """Require ids [B, T] below `vocab`. `batch` is that of the state they continue."""
    check_token_layout(tokens)
    if batch is not None and tokens.shape[0] != batch:
        raise ValueError(f"tokens has {len(tokens)} rows, but the state has {batch}")
    if torch.compiler.is_compiling():  # a trace has no values yet, so its graph checks them
        known = (tokens >= 0) & (tokens < vocab)
        return assert_in_graph(known.all(), "tokens holds an id outside the vocabulary")
    for extreme in map(int, torch.aminmax(tokens)):
        if not 0 <= extreme < vocab:
            raise ValueError(f"tokens holds {extreme}, but ids run from 0 to {vocab - 1}")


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


def _per_cohort(method: Callable[..., Any]) -> Callable[..., Any]:
    """`method(self, tokens, state)`, called once for each cohort if the state is uneven."""

    def each(self: Any, /, tokens: Tensor, state: Any, *others: Any, **options: Any) -> Any:
        check_token_layout(tokens)
        return cohorts.continue_each(
            lambda ids, own: method(self, ids, own, *others, **options), tokens, state
        )

    @functools.wraps(method)
    def call(self: Any, /, *arguments: Any, **options: Any) -> Any:
        state = arguments[1] if len(arguments) > 1 else options.get("state")
        if isinstance(state, cohorts.UnevenState):
            return each(self, *arguments, **options)
        return method(self, *arguments, **options)

    return call


def _inherited(cls: type[Any], name: str) -> Callable[..., Any]:
    """A method that only passes the call on to the class after `cls`."""

    @functools.wraps(getattr(cls, name))
    def call(self: Any, /, *arguments: Any, **options: Any) -> Any:
        return getattr(super(cls, self), name)(*arguments, **options)

    return call


class LanguageModel(Configured[ConfigT], ABC, Generic[ConfigT, StateT]):
    """A subclass sets the three class attributes and writes `forward`, `init_state` and `extend`.

    Its constructor takes the config alone, and its `state_dict` follows `weight_layout`. Draw
    initial weights in place (`nn.init.normal_`), which is what `from_weights` skips.

    With `locate` and `take_rows` it also gets `select` and `extend_padded`. Those may return an
    `UnevenState`, which a subclass never sees: each of its `continuations` is wrapped, and is
    called once for each ordinary state inside.
    """

    architecture: ClassVar[str]
    config_type: ClassVar[type[BaseModel]]
    weight_layout: ClassVar["staticmethod[[Any], Mapping[str, TensorSpec]]"]
    # The methods that take (tokens, state), and return tensors [B, ...] and then a state.
    continuations: ClassVar[tuple[str, ...]] = ("step", "extend")

    def __init_subclass__(cls, **options: Any) -> None:
        # Splitting inside the architecture's own `extend` would be too late: an override around it
        # would be handed an uneven state.
        super().__init_subclass__(**options)
        for name in cls.continuations:
            owner = next((each for each in cls.__mro__ if name in vars(each)), None)
            if owner is None or not inspect.isfunction(vars(owner)[name]):
                continue
            if owner is cls:
                setattr(cls, name, _per_cohort(vars(cls)[name]))
            elif not issubclass(owner, LanguageModel):  # a mixin
                setattr(cls, name, _per_cohort(_inherited(cls, name)))

    def __init__(self, config: ConfigT) -> None:
        if not isinstance(config, self.config_type):
            wanted, given = self.config_type.__name__, type(config).__name__
            raise TypeError(f"config must be a {wanted}, not {given}")
        with warnings.catch_warnings(action="ignore"):  # they were given when it was made
            type(config).model_validate(vars(config))  # `model_copy` checks nothing
        super().__init__(config)

    @abstractmethod
    def init_state(self, batch: int) -> StateT:
        """The state of `batch` requests that have seen no token."""

    @abstractmethod
    def extend(self, tokens: Tensor, state: StateT) -> tuple[Tensor, StateT]:
        """Consume tokens [B, n]; return logits [B, n, vocab] and the next state."""

    def step(self, tokens: Tensor, state: StateT) -> tuple[Tensor, StateT]:
        """`extend` by one token, without gradients, so that a decoding loop builds no graph."""
        check_token_layout(tokens)
        if tokens.shape[1] != 1:
            raise ValueError(f"step takes tokens [batch, 1], not {list(tokens.shape)}; use extend")
        with torch.no_grad():
            return self.extend(tokens, state)

    def extend_padded(self, tokens: Tensor, mask: Tensor, state: Any) -> tuple[Tensor, Any]:
        """`extend` for rows that are pads, real tokens, then pads; `mask` [B, n] is False at pads.

        A pad may hold any integer, and its logits are zeros.
        """
        check_token_layout(tokens)
        return cohorts.extend_padded(self, self.extend, tokens, mask, state)

    def prefill(self, tokens: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Any]:
        """The logits of `forward`, and the state after them. `mask` is that of `extend_padded`."""
        check_token_layout(tokens)
        return self._continue(tokens, mask, self.init_state(len(tokens)))

    def _continue(self, tokens: Tensor, mask: Tensor | None, state: Any) -> tuple[Tensor, Any]:
        if mask is None:
            return self.extend(tokens, state)
        return self.extend_padded(tokens, mask, state)

    def step_live(self, tokens: Tensor, state: Any, live: Tensor) -> tuple[Tensor, Any]:
        """`step` for the rows that are `live` [B]. The others keep their state, and get zeros."""
        return cohorts.advance_runs(self, self.step, tokens, state, [0] * len(live), live.tolist())

    def ends(self, chosen: Tensor, state: StateT) -> Tensor | bool:
        """[B]: whether the architecture itself ends a row at its token [B, 1]."""
        return False

    def select(self, state: Any, rows: Tensor) -> Any:
        """A new state whose row i continues row `rows[i]` of `state`."""
        return cohorts.select(self, state, rows)

    def locate(self, state: StateT) -> tuple[int, Hashable]:
        """Check a state; return its number of rows, and the position that they must all share."""
        raise self._lacks_row_hooks()

    def take_rows(self, states: Sequence[StateT], rows: Tensor) -> StateT:
        """A copy of `rows` [R] of the states, which are at one position and laid end to end."""
        raise self._lacks_row_hooks()

    def _lacks_row_hooks(self) -> NotImplementedError:
        return NotImplementedError(
            f"{type(self).__name__} must define locate and take_rows to offer select and "
            "extend_padded"
        )

    @torch.no_grad()
    def generate(
        self,
        tokens: Tensor,
        new_tokens: int,
        *,
        mask: Tensor | None = None,
        state: Any = None,
        return_state: bool = False,
        stop: Collection[int] = (),
        temperature: float | None = None,
        top_p: float | None = None,
        generator: torch.Generator | None = None,
    ) -> Any:
        """Return the prompts [B, T] followed by `new_tokens` more, and if asked the state.

        It is greedy unless `temperature` or `top_p` is given. `mask` is that of `extend_padded`.
        A row that has chosen a token in `stop` repeats it, and the result ends once every row has.

        The prompts continue `state`. The returned state has not consumed a row's last token, so
        the result's last column and that state are what the next call takes.
        """
        check_token_layout(tokens)
        check_count("new_tokens", new_tokens, least=int(return_state))
        sampler = Sampler.of(temperature, top_p, stop, generator)
        if state is not None:
            logits, state = self._continue(tokens, mask, state)
        else:
            logits, state = self.prefill(tokens) if mask is None else self.prefill(tokens, mask)
        sampler.check_stop(logits.shape[-1])  # a subclass's config need not name its vocabulary
        columns, state = decode(self, last_real(logits, mask), state, new_tokens, sampler)
        rows = torch.cat([tokens, *columns], dim=1)
        return (rows, state) if return_state else rows

    def trainable(self) -> dict[str, Tensor]:
        """The parameters by checkpoint name, with a tied one listed once."""
        layout = type(self).weight_layout(self.config)
        return {
            name: parameter
            for name, parameter in self.named_parameters(remove_duplicate=False)
            if layout[name].tied_to is None
        }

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
        complete = fit_weights(cls.weight_layout(parsed), weights)
        floats = [tensor for tensor in complete.values() if tensor.is_floating_point()]
        dtype = functools.reduce(torch.promote_types, {tensor.dtype for tensor in floats})
        with torch.random.fork_rng(devices=[]), _SkipRandomFills():
            model = cls(parsed)
        model.to(floats[0].device, dtype).load_state_dict(complete)
        return model

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the config and the weights to one safetensors file."""
        layout = type(self).weight_layout(self.config)
        save_checkpoint(path, self.architecture, self.config, layout, self.state_dict())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file that `save` wrote, onto the CPU."""
        config, weights = load_checkpoint(
            path, cls.architecture, cls.config_type, cls.weight_layout
        )
        return cls.from_weights(cls._parse_config(config), weights)
