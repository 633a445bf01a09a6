"""The steps of a training loop in torch, which the grader asks for one at a time."""

from __future__ import annotations

import contextlib
import copy
import importlib
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from . import weight_changes
from .conversion import Converter, Malformed, dtype_of, is_float
from .frameworks import is_tensor
from .interference import eagerly
from .torch_settings import Settings
from .tuning import importing
from .wire import leaves, map_leaves

EVALUATIONS = ("no_grad", "inference_mode", "autocast")  # the manners that record no graph
_MOST_VALUES = 2048


def thinned(array: Any) -> Any:
    """A large gradient is compared at evenly spaced values. An odd step visits every column."""
    flat = array.reshape(-1)
    return array if len(flat) <= _MOST_VALUES else flat[:: len(flat) // _MOST_VALUES | 1]


@dataclass(frozen=True)
class _Pass:
    variables: Mapping[str, Any]  # the float arguments, or a model's `trainable()`
    arguments: list[Any]
    results: list[Any]


class Loop:
    """Holds the passes whose graphs are alive, and the tensors that their caller goes on using."""

    def __init__(self, converter: Converter) -> None:
        self._converter, self._torch = converter, converter.framework.library
        self._device = converter.framework.device
        self._settings = Settings(self._torch)
        self.forget()

    def forget(self) -> None:
        self.drop_passes()
        self._frozen: list[Any] = []
        self._partly_frozen = False
        self._lent: dict[str, Any] = {}  # by name, what `functional_call` puts in a model

    def drop_passes(self) -> None:
        self._passes: list[_Pass] = []
        self._held: list[tuple[str, Any, Any]] = []  # what it is, the tensor and its values
        self._held_gradients: list[tuple[str, Any, Any]] = []

    def context(self, manner: str) -> contextlib.ExitStack:
        """That in which the arguments are made, and the call."""
        torch, stack = self._torch, contextlib.ExitStack()
        if manner == "inference_mode":
            stack.enter_context(torch.inference_mode())
        stack.enter_context(torch.set_grad_enabled(manner not in EVALUATIONS))
        if manner == "autocast":
            stack.enter_context(torch.autocast(torch.device(self._device).type, torch.bfloat16))
        return stack

    def _sparing_the_compiler(self) -> Any:
        """torch.compile would build each layer anew for every set of frozen weights.

        It may for a model that is all frozen, whose weights it could take for constants.
        """
        if not self._partly_frozen:
            return contextlib.nullcontext()
        return eagerly(self._torch, "eager_on_recompile")

    def record(
        self,
        invoke: Callable[[list[Any]], list[Any]],
        model: Any,
        named: dict[str, Any],
        manner: str,
        frozen: Sequence[str],
        reuse: int | None,
    ) -> tuple[int, list[Any], list[str]]:
        """One forward pass: its number, its results, and its other effects."""
        if reuse is not None:
            earlier, self._held = dict(zip(named, self._passes[reuse].arguments)), []
            for name, tensor in _float_tensors(earlier).items():
                tensor.data.copy_(_float_tensors(named)[name])  # which moves no version counter
            named = earlier
        arguments, effects = list(named.values()), list[str]()
        if model is None:
            variables = _float_tensors(named)
            for name, tensor in variables.items():
                tensor.requires_grad_(manner not in EVALUATIONS and name not in frozen)
            self._hold(self._held, "its input {}", variables)
        else:
            variables = {} if manner in EVALUATIONS else {**model.trainable(), **self._lent}
            invoke = self._with_lent_weights(model, invoke)
        with self._settings.watched(effects), self._sparing_the_compiler():
            results = self._run(invoke, arguments, manner, model is None)
        effects += self._changed(self._held + self._held_gradients)
        floats = {str(n): y for n, y in enumerate(results) if is_tensor(y) and is_float(y)}
        self._hold(self._held, "a result that was returned earlier", floats)
        self._passes.append(_Pass(variables, arguments, results))
        return len(self._passes) - 1, results, effects

    def _run(
        self, invoke: Callable[..., list[Any]], arguments: list[Any], manner: str, kernel: bool
    ) -> list[Any]:
        torch = self._torch
        if manner == "computed inputs":
            return invoke(map_leaves(lambda x: x.clone() if is_tensor(x) else x, arguments))
        if manner == "offloaded":
            with torch.autograd.graph.saved_tensors_hooks(_packed, lambda saved: saved):
                return invoke(arguments)
        if not manner.endswith("checkpoint"):
            return invoke(arguments)

        def segment(_: Any, *tensors: Any) -> tuple[Any, ...]:
            given = iter(tensors)
            return tuple(
                invoke(map_leaves(lambda x: next(given) if is_tensor(x) else x, arguments))
            )

        # The reentrant form records nothing unless an argument needs a gradient, as no token does.
        anchor = torch.zeros((), requires_grad=not kernel, device=self._device)
        with importing():
            importlib.import_module("torch._dynamo")  # as `checkpoint` would
        checkpoint = importlib.import_module("torch.utils.checkpoint").checkpoint
        tensors = filter(is_tensor, leaves(arguments))
        return list(checkpoint(segment, anchor, *tensors, use_reentrant=manner != "checkpoint"))

    def backpropagate(
        self,
        losses: Sequence[tuple[int, Sequence[Any]]],
        manner: str,
        accumulate: bool,
        overwrite: str | None,
    ) -> tuple[list[dict[str, Any]], list[str]]:
        """One backward pass for several forward ones: the gradients of each, and its effects."""
        torch, passes = self._torch, [self._passes[number] for number, _ in losses]
        variables = list({id(x): x for each in passes for x in each.variables.values()}.values())
        if accumulate:
            self._held_gradients = []
        else:
            for variable in variables:
                variable.grad = None
        if overwrite:
            self._held = []
            self._overwrite(passes[0], overwrite)
        roots = [
            (result, self._converter.framework.array(cotangent, dtype_of(result)))
            for each, (_, cotangents) in zip(passes, losses)
            for result, cotangent in zip(each.results, cotangents)
            if cotangent is not None and getattr(result, "requires_grad", False)
        ]
        incoming, effects = (
            [("its incoming gradient", c, _sample(c)) for _, c in roots],
            list[str](),
        )
        results, cotangents = [y for y, _ in roots], [c for _, c in roots]
        returned = {}
        # A model that checkpoints itself runs its forward pass again here, and must do so alike.
        with self._settings.watched(effects), self._sparing_the_compiler():
            if roots and manner in ("autograd.grad", "create_graph"):
                wanted = [each for each in variables if each.requires_grad]
                options = {"allow_unused": True, "create_graph": manner == "create_graph"}
                found = torch.autograd.grad(results, wanted, cotangents, **options)
                returned = dict(zip(map(id, wanted), found))
            elif roots:
                torch.autograd.backward(results, cotangents, retain_graph=manner == "retain_graph")
        effects += self._changed(incoming + self._held + self._held_gradients)
        gradients = [
            {name: returned.get(id(x), x.grad) for name, x in each.variables.items()}
            for each in passes
        ]
        for each in gradients:
            self._hold(self._held_gradients, "the gradient of {} that was returned earlier", each)
        return gradients, effects

    def _overwrite(self, recorded: _Pass, which: str) -> None:
        """Neither changes a gradient, so autograd must either refuse or be right."""
        if which == "results":
            with self._torch.enable_grad():
                for result in filter(is_float, recorded.results):
                    result.add_(1 + result.detach())
            return
        with self._torch.no_grad():
            for tensor in filter(is_float, leaves(recorded.arguments)):
                tensor.mul_(0.5)

    def alter(self, model: Any, change: str, weights: Mapping[str, Any], frozen: list[str]) -> Any:
        """The model to go on with, or None if the change does not apply to it.

        New weights are then copied in, so the model has them either way.
        """
        if change in ("train", "eval"):
            weight_changes.set_mode(model, change)
            return model
        self.drop_passes()
        self._lent, tensors = {}, dict(model.trainable())
        if change == "freeze":
            for tensor in self._frozen:
                tensor.requires_grad_()
            self._frozen = [x for name, x in tensors.items() if name in frozen and x.requires_grad]
            for tensor in self._frozen:
                tensor.requires_grad_(False)
            trains = any(each.requires_grad for each in tensors.values())
            self._partly_frozen = bool(self._frozen) and trains
            return model
        if change == "deepcopy":
            return _copied(model)
        new = {name: self._like(name, x, weights) for name, x in tensors.items() if name in weights}
        changes = [(tensors[name], values) for name, values in new.items()]
        # Whatever torch or the model refuses aloud harms nobody.
        with self._torch.no_grad(), contextlib.suppress(Exception):
            if change == "functional_call":
                weight_changes.require_replaceable(model, changes)
                self._lent = {n: x.requires_grad_(tensors[n].requires_grad) for n, x in new.items()}
            else:
                weight_changes.WEIGHT_CHANGES[change](model, changes)
            return model
        if change != "functional_call":
            with self._torch.no_grad():
                now = model.trainable()
                weight_changes.in_place(model, [(now[name], x) for name, x in new.items()])
        return None

    def _like(self, name: str, tensor: Any, weights: Mapping[str, Any]) -> Any:
        if tuple(tensor.shape) != weights[name].shape:
            raise Malformed(f"trainable() lists {name}, unlike any tensor of the checkpoint")
        return self._converter.framework.array(weights[name], dtype_of(tensor)).to(tensor.device)

    def _with_lent_weights(self, model: Any, invoke: Callable[..., Any]) -> Callable[..., Any]:
        if not self._lent:
            return invoke
        root, own = weight_changes.modules_of(model), model.trainable()
        root.forward = invoke
        lent = {id(own[name]): tensor for name, tensor in self._lent.items()}
        # As a merged LoRA weight is, each is the result of a computation.
        weights = {n: lent[id(x)].clone() for n, x in root.named_parameters() if id(x) in lent}
        return lambda arguments: self._torch.func.functional_call(root, weights, (arguments,))

    @staticmethod
    def _hold(held: list[tuple[str, Any, Any]], what: str, tensors: Mapping[str, Any]) -> None:
        held += [(what.format(n), x, _sample(x)) for n, x in tensors.items() if x is not None]

    @staticmethod
    def _changed(held: Iterable[tuple[str, Any, Any]]) -> Iterator[str]:
        for what, tensor, values in held:
            now = _sample(tensor)
            if not (now.equal(values) or now.nan_to_num().equal(values.nan_to_num())):
                yield f"wrote to {what}"


def _sample(tensor: Any) -> Any:
    return thinned(tensor.detach().to_dense()).clone()


def _packed(tensor: Any) -> Any:
    """A copy with the same strides, which the backward pass of `torch.compile` insists on."""
    plain = tensor.detach().resolve_conj().resolve_neg()
    place = plain.storage_offset(), plain.size(), plain.stride()
    return plain.new_empty(0).set_(plain.untyped_storage().clone(), *place)


def _float_tensors(named: Mapping[str, Any]) -> dict[str, Any]:
    """A dict of arrays gives its own names."""
    flat: dict[str, Any] = {}
    for name, value in named.items():
        flat.update(value if isinstance(value, dict) else {name: value})
    return {name: x for name, x in flat.items() if is_tensor(x) and is_float(x)}


def _copied(model: Any) -> Any:
    """None if it cannot be copied, or if the adapter's own closures still lead to the original."""
    with contextlib.suppress(Exception):
        twin, own = copy.deepcopy(model), set(map(id, model.trainable().values()))
        if inspect.ismethod(twin.forward) and own.isdisjoint(map(id, twin.trainable().values())):
            return twin
    return None
