"""Answers the grader's requests by calling the adapter. It never sees an expected value.

Each public method of `Host` is an action of docs/reference/protocol.md, and returns the reply.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import pickle
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from . import backward
from .conversion import Converter, Malformed, type_of
from .declarations import backward_functions, describe, differ_by_a_key, flag, look_alike
from .declining import is_deliberate
from .devices import UnusableDevice, select_before_import
from .failures import describe_error
from .footprint import allocated, footprint
from .frameworks import FRAMEWORKS, Jax, Torch, UnusableAdapter, is_tensor
from .layouts import all_laid_out
from .loading import configured, import_adapter
from .manners import Manners, overwrite
from .nudging import nudged
from .repeating import furthest
from .training import Loop, thinned
from .wire import Handle, leaves, map_leaves

Reply = dict[str, Any]
Outputs = list[list[str]]  # the name and the kind of each result


class Host:
    def __init__(self, target: str, directory: str | None = None) -> None:
        self._target, self._directory = target, directory
        self._objects: list[Any] = []  # indexed by Handle.number
        self._makers: dict[int, tuple[str, list[Any]]] = {}  # of each model, the call that built it
        self._results: list[tuple[Outputs, list[Any]]] = []
        self._buffers: dict[Any, list[Any]] = {}  # the last call's arrays, by its name and shapes
        self._again: Callable[[], list[Any]] = list  # repeats the last call
        self._framework: Any = None
        self._loop: Any = None  # of a torch adapter
        self._package = ""  # the adapter's own

    def answer(self, request: dict[str, Any], caught: Any = BaseException) -> Reply:
        """Errors of the `caught` types become replies: sys.exit() in an adapter is its failure.

        A GPU reports a bad address some time after the launch, and then fails all further work.
        So each request waits for the device, and takes the blame if that is broken.
        """
        try:
            reply = self._perform(request)
        except caught as error:
            reply = describe_error(error)
        try:
            if self._framework:
                self._framework.require_working_device(thoroughly="raised" in reply)
        except Exception as fault:
            return {**(reply if "raised" in reply else describe_error(fault)), "fatal": True}
        return reply

    def _perform(self, request: dict[str, Any]) -> Reply:
        """Errors that the adapter raises pass through."""
        fields = dict(request)
        try:
            return getattr(self, fields.pop("action"))(**fields)
        except backward.NoGradient as error:
            return {"declined": str(error)}
        except NotImplementedError as error:
            if not is_deliberate(error, self._package):
                raise
            return {"declined": str(error) or "NotImplementedError"}
        except (Malformed, UnusableAdapter, UnusableDevice) as error:
            return {"malformed": str(error)}

    def load(self, dtype: str, device: str, **run: Any) -> Reply:
        self._operations: Mapping[str, Any] = {}  # of an earlier load, which may hold a model
        self.keep([])
        select_before_import(device)
        adapter, self._package = import_adapter(self._target, self._directory)
        adapter = configured(adapter, {"dtype": dtype, "device": device, **run})
        description = describe(adapter)
        framework = self._framework = FRAMEWORKS[description["framework"]](dtype, device)
        self._operations, self._backward = adapter.OPERATIONS, backward_functions(adapter)
        self._converter = Converter(framework, dtype)
        self._loop = Loop(self._converter) if isinstance(framework, Torch) else None
        features = [*framework.features, "reread", "repeat", "footprint"]
        autodiff = flag(adapter, "GRADIENTS") and framework.has_autodiff
        if autodiff or self._backward:
            features.append("gradients")
        if not autodiff:
            description["backward"] = [name.removesuffix(".forward") for name in self._backward]
        if autodiff and self._loop:
            own = {name.removesuffix(".forward") for name in self._backward}
            description["autograd"] = [name for name in self._operations if name not in own]
        if not flag(adapter, "VIEWS") and "views" in features:
            features.remove("views")
        self._manners = Manners(self._converter, "views" in features, flag(adapter, "THREAD_SAFE"))
        description["manners"] = self._manners.names
        description["features"], self._autodiff = features, autodiff
        description["versions"].update(framework.versions)
        return description

    def keep(self, handles: list[Handle], threads: int | None = None) -> Reply:
        if threads is not None:
            self._framework.limit_threads(threads)
        kept = {handle.number for handle in handles}
        held = enumerate(self._objects if kept else [])
        self._objects = [each if n in kept else None for n, each in held]
        self._makers = {n: each for n, each in self._makers.items() if n in kept}
        self._results, self._again = [], list
        self._buffers = self._buffers if kept else {}
        if self._loop:
            self._loop.forget()
        if self._framework and not kept:
            self._framework.forget_shapes()
        return {}

    def footprint(self, handles: list[Handle]) -> Reply:
        return {"bytes": footprint([self._objects[handle.number] for handle in handles])}

    def allocated(self, owner: Handle, name: str, arguments: list[Any]) -> Reply:
        method, given = getattr(self._objects[owner.number], name), self._given(arguments)
        torch = self._framework.library if isinstance(self._framework, Torch) else None
        return {"bytes": [max(size, 0) for size in allocated(lambda: method(*given), torch)]}

    def call(
        self,
        owner: Handle | None,
        name: str,
        arguments: list[Any],
        outputs: Outputs,
        wide: Collection[int] = (),
        methods: Collection[str] = (),
        reuse_buffers: bool = False,
        layout: str = "contiguous",
        nudge: Mapping[str, Any] | None = None,
        manner: str | None = None,
        at: int = 0,
        in_place: Collection[int] = (),
    ) -> Reply:
        key = (name, *(getattr(leaf, "shape", None) for leaf in leaves(arguments)))
        with self._manners.surroundings(manner):
            buffers = self._buffers.get(key, []) if reuse_buffers else []
            given = self._given(arguments, wide, buffers, layout)
        if self._framework.mutable and layout == "contiguous" and not (manner or methods):
            self._buffers[key] = _arrays_among(arguments, given)
        last_call, last_results = self._again, self._results[-1][1] if self._results else []
        given = self._manners.arguments(manner, arguments, given, in_place, last_results)
        before = [leaves(argument) for argument in given]
        self._again = functools.partial(self._invoke, owner, name, outputs, given)
        noise = nudged(self._framework.library, self._converter.dtype, **nudge) if nudge else None
        around = self._manners.surroundings(manner)
        with self._framework.inference(), noise or contextlib.nullcontext(), around:
            results = self._manners.perform(manner, self._again, last_call, at)
        self._results.append((outputs, results))
        reply = self.reread(-1)
        if methods:  # only JAX builds it again, and a copy of the weights is not small
            kept = arguments if isinstance(self._framework, Jax) else []
            self._makers[reply["results"][0].number] = name, kept
        reply["methods"] = [each for each in methods if callable(getattr(results[0], each, None))]
        absent = set(methods) - set(reply["methods"])
        for other in set(dir(results[0])) - set(methods) if absent else ():
            meant = look_alike(other, [each for each in absent if differ_by_a_key(each, other)])
            if meant and callable(getattr(results[0], other, None)):
                raise Malformed(f"the model has a method {other} (did you mean {meant}?)")
        reply["changed"] = [
            position
            for position, (sent, kept) in enumerate(zip(arguments, before))
            if any(
                isinstance(array, np.ndarray) and not self._converter.still_holds(held, array)
                for array, held in zip(leaves(sent), kept)
            )
        ]
        if manner == "overwritten":
            returned = [x for (_, kind), x in zip(outputs, results) if kind != "opaque"]
            overwrite(_arrays_among(arguments, given) + leaves(returned))
        return reply

    def copy(self, owner: Handle, state: Handle | None, pickled: bool) -> Reply:
        if not isinstance(self._objects[owner.number], self._framework.library.nn.Module):
            return {"declined": "only a torch.nn.Module is expected to survive a copy"}
        original = self._objects[(state or owner).number]
        made = pickle.loads(pickle.dumps(original)) if pickled else copy.deepcopy(original)
        handle = self._handle(made)
        if state is None:
            self._makers[handle.number] = self._makers[owner.number]
        return {"results": [handle]}

    def repeat(self, seconds: float) -> Reply:
        def again() -> list[Any]:
            with self._framework.inference():
                self._results[-1] = (self._results[-1][0], self._again())
            return self.reread(-1)["results"]

        return {"results": furthest(self.reread(-1)["results"], again, seconds)}

    def reread(self, call: int) -> Reply:
        return {"results": self._converted(*self._results[call])}

    def gradients(
        self,
        owner: Handle | None,
        name: str,
        arguments: list[Any],
        outputs: Outputs,
        cotangents: list[Any],
        wide: Collection[int] = (),
        meanwhile: list[Any] | None = None,
        layout: str = "contiguous",
        tied: Mapping[str, str] | None = None,
    ) -> Reply:
        invoke = functools.partial(self._invoke, owner, name, outputs)
        given, others = self._given(arguments, wide), self._given(meanwhile or [], wide)
        call = backward.Pass(self._converter, invoke, given, others, cotangents, layout)
        model = self._objects[owner.number] if owner else None
        key = f"{self._makers[owner.number][0]}.{name}" if owner else name
        if key in self._backward:
            results, found = backward.by_adapter(call, self._backward[key], model)
        elif not self._autodiff:
            raise backward.NoGradient(f"BACKWARD has no {key}")
        elif isinstance(self._framework, Torch):
            results, found = backward.by_torch(call, model)
        elif owner is None:
            results, found = backward.by_jax(call)
        else:
            maker, built_from = self._makers[owner.number]
            config, weights = self._given(built_from)
            build = functools.partial(self._operations[maker], config)
            results, found = backward.by_jax_through(call, name, build, weights, tied or {})
        self._results.append((outputs, results))
        gradient = functools.partial(self._converter.from_adapter, "a gradient", "float")
        gradients = map_leaves(lambda x: None if x is None else gradient(x), found)
        return {**self.reread(-1), "gradients": gradients}

    def update(self, owner: Handle, weights: dict[str, Any], kept: list[str]) -> Reply:
        with self._framework.inference():
            for name, tensor in self._objects[owner.number].trainable().items():
                if name in kept:
                    continue
                if name not in weights or tuple(tensor.shape) != weights[name].shape:
                    raise Malformed(
                        f"trainable() lists {name}, unlike any tensor of the checkpoint"
                    )
                self._converter.refill(tensor, weights[name])
        return {}

    def record(
        self,
        owner: Handle | None,
        name: str,
        arguments: list[Any],
        outputs: Outputs,
        names: list[str],
        wide: Collection[int] = (),
        layout: str = "contiguous",
        drop: bool = False,
        manner: str = "plain",
        frozen: Sequence[str] = (),
        same: Sequence[str] = (),
        reuse: int | None = None,
        in_place: Collection[int] = (),
    ) -> Reply:
        def invoke(given: list[Any]) -> list[Any]:
            own = [x.clone() if position in in_place else x for position, x in enumerate(given)]
            return self._invoke(owner, name, outputs, own)

        if drop:
            self._loop.drop_passes()
        model = self._objects[owner.number] if owner else None
        with self._loop.context(manner):
            named = dict(zip(names, self._given(arguments, wide, layout=layout)))
            named.update((each, named[same[0]]) for each in same)
            number, results, effects = self._loop.record(
                invoke, model, named, manner, frozen, reuse
            )
        return {
            "results": self._converted(outputs, results),
            "number": number,
            "has_graph": any(getattr(each, "requires_grad", False) is True for each in results),
            "effects": effects,
        }

    def backpropagate(
        self,
        losses: list[Any],
        manner: str = "backward",
        accumulate: bool = False,
        overwrite: str | None = None,
        whole: bool = False,
    ) -> Reply:
        def sent(gradient: Any) -> Any:
            if gradient is None:
                return None
            dense = gradient.detach().to_dense()
            return self._converter.from_adapter(
                "a gradient", "float", dense if whole else thinned(dense)
            )

        gradients, effects = self._loop.backpropagate(losses, manner, accumulate, overwrite)
        return {"gradients": map_leaves(sent, gradients), "effects": effects}

    def alter(
        self, owner: Handle, change: str, weights: dict[str, Any], frozen: list[str]
    ) -> Reply:
        model = self._loop.alter(self._objects[owner.number], change, weights, frozen)
        return {"model": None if model is None else self._handle(model)}

    def _given(
        self,
        arguments: list[Any],
        wide: Collection[int] = (),
        buffers: Collection[Any] = (),
        layout: str = "contiguous",
    ) -> list[Any]:
        """The arrays go into `buffers` as a kernel or a copy engine writes: no version moves."""
        earlier = iter(buffers)

        def convert(position: int, leaf: Any) -> Any:
            if isinstance(leaf, Handle):
                return self._objects[leaf.number]
            if not isinstance(leaf, np.ndarray):
                return leaf
            buffer = next(earlier, None)
            if buffer is not None and tuple(buffer.shape) == leaf.shape:
                self._converter.refill(buffer.data if is_tensor(buffer) else buffer, leaf)
                return buffer
            return self._converter.to_adapter(leaf, position in wide)

        given = [map_leaves(functools.partial(convert, n), x) for n, x in enumerate(arguments)]
        arrays = [n for n, sent in enumerate(arguments) if isinstance(sent, np.ndarray)]
        for position, view in zip(arrays, all_laid_out([given[n] for n in arrays], layout)):
            given[position] = view
        return given

    def _converted(self, outputs: Outputs, results: list[Any]) -> list[Any]:
        return [
            self._handle(value)
            if kind == "opaque"
            else self._converter.from_adapter(name, kind, value)
            for (name, kind), value in zip(outputs, results)
        ]

    def _invoke(
        self, owner: Handle | None, name: str, outputs: Outputs, given: list[Any]
    ) -> list[Any]:
        if owner is None:
            returned = self._operations[name](*given)
        else:
            returned = getattr(self._objects[owner.number], name)(*given)
        if len(outputs) == 1:
            return [returned]
        if not isinstance(returned, (tuple, list)) or len(returned) != len(outputs):
            names = ", ".join(output for output, _ in outputs)
            raise Malformed(f"it returned {type_of(returned)}, not the tuple ({names})")
        return list(returned)

    def _handle(self, value: Any) -> Handle:
        """The same object gets the same handle, which is how in-place updates are recognised."""
        for number, known in enumerate(self._objects):
            if known is value:
                return Handle(number)
        self._objects.append(value)
        return Handle(len(self._objects) - 1)


def _arrays_among(arguments: list[Any], given: list[Any]) -> list[Any]:
    """Of what the adapter was given, all that arrived as an array. A state did not."""
    pairs = (pair for each in zip(arguments, given) for pair in zip(*map(leaves, each)))
    return [held for sent, held in pairs if isinstance(sent, np.ndarray)]
