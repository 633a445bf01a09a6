"""Answers the grader's requests by calling the adapter. It never sees an expected value."""

from __future__ import annotations

import contextlib
import functools
import time
import traceback
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import numpy as np

from .conversion import Converter, Malformed, is_tensor, type_of
from .declining import is_deliberate
from .footprint import allocated, footprint
from .layouts import laid_out
from .loading import UnusableAdapter, claim_device, describe, import_adapter
from .wire import Handle, leaves, map_leaves


class _NoGradient(Exception):
    """The results are detached, as those of code for inference are."""


class Host:
    def __init__(self) -> None:
        self._objects: list[Any] = []  # indexed by Handle.number
        self._results: list[tuple[list[list[str]], list[Any]]] = []
        self._last_arguments: list[Any] = []
        self._again: Callable[[], list[Any]] = list  # repeats the last call
        self._package = ""  # the adapter's own

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        """Errors that the adapter raises pass through."""
        try:
            return {"answer": getattr(self, request["action"])(**request["arguments"])}
        except _NoGradient:
            return {"declined": "its results carry no gradient"}
        except NotImplementedError as error:
            if not is_deliberate(error, self._package):
                raise
            return {"declined": str(error) or "NotImplementedError"}
        except (Malformed, UnusableAdapter) as error:
            return {"malformed": str(error)}

    def load(self, target: str, directory: str | None, dtype: str, device: str) -> dict[str, Any]:
        adapter, self._package = import_adapter(target, directory)
        description = describe(adapter)
        if description["framework"] == "numpy" and (dtype == "bfloat16" or device != "cpu"):
            lacking = dtype if dtype == "bfloat16" else f"device {device}"
            raise UnusableAdapter(f'NumPy has no {lacking}; this needs FRAMEWORK = "torch"')
        self._operations = adapter.OPERATIONS
        self._converter = Converter(description["framework"], dtype, device)
        torch = self._converter.torch
        self._no_grad = torch.no_grad if torch else contextlib.nullcontext
        if device != "cpu":
            description["versions"][device] = claim_device(torch, device, dtype)
        return description

    def release(self) -> None:
        self.keep_only([])
        self._objects = []

    def keep_only(self, handles: list[Handle]) -> None:
        kept = {handle.number for handle in handles}
        self._objects = [each if n in kept else None for n, each in enumerate(self._objects)]
        self._results, self._last_arguments, self._again = [], [], list

    def has_method(self, owner: Handle, name: str) -> bool:
        return callable(getattr(self._objects[owner.number], name, None))

    def footprint(self, handles: list[Handle]) -> int:
        return footprint([self._objects[handle.number] for handle in handles])

    def allocated(self, owner: Handle, name: str, arguments: list[Any]) -> list[int]:
        method = getattr(self._objects[owner.number], name)
        given = self._given(arguments)
        return allocated(lambda: method(*given), self._converter.torch)

    def call(
        self,
        owner: Handle | None,
        name: str,
        arguments: list[Any],
        outputs: list[list[str]],  # [name, kind] of each result
        wide: list[int],  # the positions of the arguments that stay float32
        reuse_buffers: bool = False,
        layout: str = "contiguous",
    ) -> dict[str, Any]:
        given = self._given(arguments, wide, reuse_buffers)
        given = [
            laid_out(each, layout) if isinstance(sent, np.ndarray) else each
            for sent, each in zip(arguments, given)
        ]
        before = [leaves(argument) for argument in given]
        self._again = functools.partial(self._invoke, owner, name, given, outputs)
        with self._no_grad():
            self._results.append((outputs, self._again()))
        self._last_arguments = given
        return {
            "results": self.reread(len(self._results) - 1),
            "changed": [
                position
                for position, (sent, kept) in enumerate(zip(arguments, before))
                if any(
                    isinstance(array, np.ndarray) and not self._converter.still_holds(held, array)
                    for array, held in zip(leaves(sent), kept)
                )
            ],
        }

    def repeat(self, seconds: float) -> list[Any]:
        """Of the results of the last call's repeats, those furthest from its own."""
        first = furthest = self.reread(-1)
        largest, outputs, until = 0.0, self._results[-1][0], time.monotonic() + seconds
        while True:
            with self._no_grad():
                self._results[-1] = (outputs, self._again())
            again = self.reread(-1)
            distance = max(map(_distance, first, again))
            if distance > largest:
                furthest, largest = again, distance
            if time.monotonic() > until:
                return furthest

    def reread(self, call: int) -> list[Any]:
        """The results of an earlier call, as they are now."""
        outputs, results = self._results[call]
        return [
            self._handle(value)
            if kind == "opaque"
            else self._converter.from_adapter(name, kind, value)
            for (name, kind), value in zip(outputs, results)
        ]

    def gradients(
        self,
        owner: Handle | None,
        name: str,
        arguments: list[Any],
        outputs: list[list[str]],
        wide: list[int],
        cotangents: list[Any],  # per result, like it or None
        meanwhile: list[Any] | None = None,  # another call's arguments; it runs before the backward
        layout: str = "contiguous",  # of the cotangents
    ) -> Any:
        """Gradients of Σ result · cotangent: in the arguments, or in a model's `trainable()`."""
        torch = self._converter.torch
        given = self._given(arguments, wide)
        variables = map_leaves(_differentiable, given)
        if owner is not None:
            variables = dict(self._objects[owner.number].trainable())
        for variable in filter(is_tensor, leaves(variables)):
            variable.grad = None
        with torch.enable_grad():
            results = self._invoke(owner, name, given, outputs)
            if meanwhile:
                others = map_leaves(_differentiable, self._given(meanwhile, wide))
                self._invoke(owner, name, others, outputs)
            self._backpropagate(results, cotangents, layout)

        def gradient(variable: Any) -> Any:
            if not is_tensor(variable) or not variable.is_floating_point():
                return None
            found = torch.zeros_like(variable) if variable.grad is None else variable.grad
            return self._converter.from_adapter("a gradient", "float", found)

        self._results.append((outputs, results))
        return map_leaves(gradient, variables)

    def update(self, owner: Handle, weights: dict[str, Any], kept: list[str]) -> None:
        """Write new values into a model's `trainable()` tensors, as an optimiser does."""
        with self._no_grad():
            for name, tensor in self._objects[owner.number].trainable().items():
                if name in kept:
                    continue
                if name not in weights or tuple(tensor.shape) != weights[name].shape:
                    raise Malformed(
                        f"trainable() lists {name}, unlike any tensor of the checkpoint"
                    )
                self._converter.refill(tensor, weights[name])

    def _backpropagate(self, results: list[Any], cotangents: list[Any], layout: str) -> None:
        roots, incoming = [], []
        for result, cotangent in zip(results, cotangents):
            if cotangent is None:
                continue
            if not is_tensor(result) or tuple(result.shape) != cotangent.shape:
                raise Malformed(f"a result is not a tensor of shape {list(cotangent.shape)}")
            if result.requires_grad:
                roots.append(result)
                sent = self._converter.to_adapter(cotangent, wide=True).to(result)
                incoming.append(laid_out(sent, layout))
        if roots:
            self._converter.torch.autograd.backward(roots, incoming)
        elif not any(is_tensor(result) and result.requires_grad for result in results):
            raise _NoGradient

    def _given(
        self, arguments: list[Any], wide: Collection[int] = (), reuse_buffers: bool = False
    ) -> list[Any]:
        earlier = iter(leaves(self._last_arguments) if reuse_buffers else ())

        def convert(position: int, leaf: Any) -> Any:
            buffer = next(earlier, None)
            if isinstance(leaf, Handle):
                return self._objects[leaf.number]
            if not isinstance(leaf, np.ndarray):
                return leaf
            if buffer is not None and tuple(buffer.shape) == leaf.shape:
                return self._converter.refill(buffer, leaf)
            return self._converter.to_adapter(leaf, position in wide)

        return [map_leaves(functools.partial(convert, n), each) for n, each in enumerate(arguments)]

    def _invoke(
        self, owner: Handle | None, name: str, given: list[Any], outputs: list[list[str]]
    ) -> list[Any]:
        if owner is None:
            returned = self._operations[name](*given)
        else:
            returned = getattr(self._objects[owner.number], name)(*given)
        if len(outputs) == 1:
            return [returned]
        if not isinstance(returned, (tuple, list)) or len(returned) != len(outputs):
            names = ", ".join(output for output, _ in outputs)
            found = type_of(returned)
            if isinstance(returned, (tuple, list)):
                found += f" of {len(returned)}"
            raise Malformed(f"it returned {found}, not the tuple ({names})")
        return list(returned)

    def _handle(self, value: Any) -> Handle:
        """The same object gets the same handle, which is how in-place updates are recognised."""
        for number, known in enumerate(self._objects):
            if known is value:
                return Handle(number)
        self._objects.append(value)
        return Handle(len(self._objects) - 1)


def _distance(first: Any, again: Any) -> float:
    if np.array_equal(first, again):
        return 0.0
    if first.shape != again.shape:
        return np.inf
    return float(np.nan_to_num(np.abs(again - first).max() / np.abs(first).max(), nan=np.inf))


def _differentiable(leaf: Any) -> Any:
    return leaf.requires_grad_() if is_tensor(leaf) and leaf.is_floating_point() else leaf


def describe_error(error: BaseException) -> dict[str, Any]:
    """The reply for an exception, with only the adapter's own frames in its traceback."""
    details = traceback.TracebackException.from_exception(error)
    details.stack[:] = [
        frame
        for frame in details.stack
        if Path(frame.filename).parent != Path(__file__).parent and "<frozen" not in frame.filename
    ]
    return {"raised": f"{type(error).__name__}: {error}", "traceback": "".join(details.format())}
