"""The manners in which a server makes a call, beside the plain one.

docs/reference/serving.md says what each is, and what right code owes under it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any

import numpy as np

from . import interference
from .conversion import Converter, Malformed, dtype_of, is_float
from .frameworks import Torch, is_tensor
from .layouts import laid_out

_OF_ARRAYS = ("overwritten", "handed on", "shared")
_OF_VIEWS = ("offset storage", "sliced", "expanded")
_OF_TORCH = (
    *("int32", "inference mode", "autocast", "float64 default", "more threads", "another thread"),
    *("watched", "interrupted"),
)


class Manners:
    def __init__(self, converter: Converter, views: bool, thread_safe: bool) -> None:
        framework = converter.framework
        self._converter, self._torch = converter, framework.library
        self.names: list[str] = []
        if framework.mutable:
            self.names += [*_OF_ARRAYS, *(_OF_VIEWS if views else ())]
        if isinstance(framework, Torch):
            self.names += [*_OF_TORCH, *(["two threads"] if thread_safe else [])]
            self._device = framework.array(np.zeros(1), "float32").device

    def arguments(
        self,
        manner: str | None,
        sent: list[Any],
        given: list[Any],
        in_place: Collection[int],
        last_results: list[Any],
    ) -> list[Any]:
        """`given` as that manner hands it over. `sent` has the same values, as they arrived."""
        given, spare = list(given), list(filter(_is_plain_buffer, last_results))
        arrays = [n for n, each in enumerate(sent) if isinstance(each, np.ndarray)]
        read_only = [n for n in arrays if n not in in_place]
        for position in arrays:
            array = given[position]
            if manner == "int32" and dtype_of(array) == "int64":
                given[position] = array.int()
            elif manner in _OF_VIEWS and array.ndim and position in read_only:
                given[position] = laid_out(array, manner)
            elif manner == "shared" and position in read_only:
                given[position] = next(
                    given[n]
                    for n in read_only
                    if n == position
                    or (_are_alike(given[n], array) and np.array_equal(sent[n], sent[position]))
                )
            elif manner == "handed on":
                for index in [n for n, each in enumerate(spare) if _are_alike(each, array)][:1]:
                    given[position] = self._converter.refill(spare.pop(index), sent[position])
                    spare = [each for each in spare if not _overlap(each, given[position])]
        return given

    @contextlib.contextmanager
    def surroundings(self, manner: str | None) -> Iterator[None]:
        """What holds while the arguments are made, and during the call."""
        torch = self._torch
        with contextlib.ExitStack() as stack:
            if manner and isinstance(
                self._converter.framework, Torch
            ):  # no manner uses up torch.compile's few graphs
                stack.enter_context(interference.eagerly(torch, "eager_on_recompile"))
            if manner == "inference mode":
                stack.enter_context(torch.inference_mode())
            elif manner == "autocast":
                stack.enter_context(torch.autocast(self._device.type, torch.bfloat16))
            elif manner == "float64 default":
                stack.callback(torch.set_default_dtype, torch.get_default_dtype())
                torch.set_default_dtype(torch.float64)
            elif manner == "more threads":
                stack.callback(torch.set_num_threads, torch.get_num_threads())
                torch.set_num_threads(torch.get_num_threads() + 2)
            yield

    def perform(
        self, manner: str | None, call: Callable[[], Any], last_call: Callable[[], Any], at: int
    ) -> Any:
        if manner == "another thread":
            return interference.start_on_a_thread(self._torch, self._device, call).result()
        if manner == "two threads":
            return interference.beside(self._torch, self._device, call, last_call)
        if manner == "interrupted":
            return interference.out_of_memory(self._torch, call, at)
        return self._watched(call) if manner == "watched" else call()

    def _watched(self, call: Callable[[], Any]) -> Any:
        """An earlier call may have left a setting changed already, so each is first put back."""
        torch, kind = self._torch, self._device.type
        settings: dict[str, tuple[Callable[[], Any], Callable[[Any], Any], Any]] = {
            "the default dtype": (torch.get_default_dtype, torch.set_default_dtype, torch.float32),
            "the mode of gradients": (torch.is_grad_enabled, torch.set_grad_enabled, False),
            "autocast": (*_autocast_switch(torch, kind), False),
            "the random seed": (
                torch.initial_seed,
                torch.default_generator.manual_seed,
                20_240_229,
            ),
        }
        with contextlib.ExitStack() as stack:
            for read, write, usual in settings.values():
                stack.callback(write, read())
                write(usual)
            results = call()
            changed = [name for name, (read, _, usual) in settings.items() if read() != usual]
        if changed:
            raise Malformed(f"it left {' and '.join(changed)} changed, for all of torch")
        return results


def overwrite(arrays: list[Any]) -> None:
    """Spoil a call's arrays, as a caller that uses them again does. Ids stay valid ones."""
    for array in arrays:
        if is_tensor(array) or isinstance(array, np.ndarray):
            with contextlib.suppress(RuntimeError, ValueError):  # a result may be read-only
                array[...] = float("nan") if is_float(array) else 0


def _is_plain_buffer(value: Any) -> bool:
    if is_tensor(value):
        return bool(value.is_contiguous() and not value.requires_grad and not value.is_inference())
    return isinstance(value, np.ndarray) and value.flags.c_contiguous and value.flags.writeable


def _are_alike(one: Any, other: Any) -> bool:
    kinds = [(type(x), tuple(x.shape), x.dtype, getattr(x, "device", "")) for x in (one, other)]
    return kinds[0] == kinds[1]


def _overlap(one: Any, other: Any) -> bool:
    if is_tensor(one) and is_tensor(other):
        return bool(one.untyped_storage().data_ptr() == other.untyped_storage().data_ptr())
    return not (is_tensor(one) or is_tensor(other)) and np.may_share_memory(one, other)


def _autocast_switch(torch: Any, kind: str) -> tuple[Callable[[], Any], Callable[[Any], Any]]:
    """Its getter and its setter. Before torch 2.4, each kind of device had a pair of its own."""
    if hasattr(torch, "get_autocast_dtype"):
        return partial(torch.is_autocast_enabled, kind), partial(torch.set_autocast_enabled, kind)
    if kind == "cpu":
        return torch.is_autocast_cpu_enabled, torch.set_autocast_cpu_enabled
    return torch.is_autocast_enabled, torch.set_autocast_enabled
