"""The torch.compile engine, which has not run on a GPU. See docs/reference/compiled.md."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Literal, Self, get_args

import torch
from torch import Tensor, nn

from seqconform.impls.compiled import static_state
from seqconform.impls.compiled.checks import ENGINE_RUNS
from seqconform.impls.compiled.tf32 import without_tf32
from seqconform.impls.compiled.weight_table import WeightTable
from seqconform.impls.torch_internals import clone_tensors, compile_for_all_sizes, in_func_transform

EngineName = Literal["auto", "kernels", "torch.compile"]


compiled = functools.cache(compile_for_all_sizes)


def replayed(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` as a CUDA graph, whose next replay overwrites its results."""
    return clone_tensors(compiled(function, "reduce-overhead")(*arguments))


def _forward(block: nn.Module, *arguments: Any) -> Any:
    return block.forward(*arguments)


class Block(nn.Module):
    """A layer that the engine compiles, once for all the layers of its kind."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        if torch.compiler.is_compiling() or not (ENGINE_RUNS.get() and self.opens_rows(*arguments)):
            return super().__call__(*arguments, **options)
        return compiled(_forward, "default")(self, *arguments)

    def opens_rows(self, *arguments: Any) -> bool:
        """Whether the call is the first of its rows and has several tokens. Others stay eager."""
        raise NotImplementedError


class Engine(nn.Module):
    """What the three models' engines share."""

    known_types: ClassVar[tuple[type, ...]]  # of its modules; with any other it stays eager
    _engine: EngineName = "auto"

    def use_engine(self, name: EngineName) -> Self:
        """Choose what runs this model. "auto" is "torch.compile" on CUDA, and else "kernels"."""
        if name not in get_args(EngineName):
            raise ValueError(f"the engine must be one of {get_args(EngineName)}, not {name!r}")
        self._engine = name
        return self

    def compiles(self, tokens: Tensor) -> bool:
        if not (tokens.is_cuda if self._engine == "auto" else self._engine == "torch.compile"):
            return False
        if torch.compiler.is_compiling() or in_func_transform():
            return False
        return self.is_as_built()

    def is_as_built(self) -> bool:
        """Whether no layer has been replaced or has a hook."""
        return _table(self.weight_layout, self.config, self.known_types).as_built(self) is not None

    def route(
        self, tokens: Tensor, decode: Callable[..., Any], run: Callable[..., Any], *others: Any
    ) -> Any:
        """`decode` for a step that the engine takes; else `run`, in which it compiles blocks."""
        if torch.compiler.is_compiling():
            return run(tokens, *others)
        with without_tf32, _running(self.compiles(tokens)):
            if not (ENGINE_RUNS.get() and _is_step(tokens)):
                return run(tokens, *others)
            with torch.inference_mode(False), torch.no_grad():  # one graph, however it is called
                ids = tokens.new_empty(tokens.shape, dtype=torch.int64).copy_(tokens)
                return decode(ids, *others)

    def _apply(self, *arguments: Any, **options: Any) -> Any:
        static_state.discard(self)
        return super()._apply(*arguments, **options)  # type: ignore[no-untyped-call]


@functools.lru_cache(maxsize=64)
def _table(layout: Any, config: Any, types: tuple[type, ...]) -> WeightTable:
    return WeightTable(layout(config).items(), types)


def _is_step(tokens: Tensor) -> bool:
    return not (
        tokens.shape[1] > 1
        or torch.is_grad_enabled()
        or torch.is_autocast_enabled(tokens.device.type)
        or (tokens.is_cuda and torch.cuda.is_current_stream_capturing())
    )


@contextmanager
def _running(on: bool) -> Iterator[None]:
    token = ENGINE_RUNS.set(on)
    try:
        yield
    finally:
        ENGINE_RUNS.reset(token)
