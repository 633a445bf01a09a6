"""Each takes the class of a right model, and returns the methods that make it wrong."""

import copy
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from evidence.catalog import Entry, Operations
from evidence.mutants.tools import mutate, with_gradient
from seqconform.impls import reference

Methods = dict[str, Callable[..., Any]]
Fault = Callable[[Any], Methods]


def seeding_the_generator(base: Any) -> Methods:
    """Each forward pass seeds the global generator, so every step draws the same data."""

    def forward(self: Any, tokens: Tensor) -> Tensor:
        torch.manual_seed(0)
        return base.forward(self, tokens)

    return {"forward": forward}


def asking_only_the_embedding(base: Any) -> Methods:
    """With the first weight frozen, the path for inference runs."""

    def forward(self: Any, tokens: Tensor) -> Tensor:
        trains = next(self.parameters()).requires_grad
        with torch.set_grad_enabled(torch.is_grad_enabled() and trains):
            return base.forward(self, tokens)

    return {"forward": forward}


def thawing_its_norms(base: Any) -> Methods:
    """Each forward pass makes the vectors among the weights trainable again."""

    def forward(self: Any, tokens: Tensor) -> Tensor:
        for each in self.parameters():
            each.requires_grad_(each.requires_grad or each.ndim == 1)
        return base.forward(self, tokens)

    return {"forward": forward}


def clearing_old_gradients(base: Any) -> Methods:
    """Each forward pass clears the gradients, so none accumulate."""

    def forward(self: Any, tokens: Tensor) -> Tensor:
        self.zero_grad()
        return base.forward(self, tokens)

    return {"forward": forward}


def caching_under_autocast(base: Any) -> Methods:
    """A factor is worked out at the first call, at whatever precision that has."""

    def forward(self: Any, tokens: Tensor) -> Tensor:
        factor = 3 * float(torch.full((1, 1), 1 / 3) @ torch.ones(1, 1))
        return base.forward(self, tokens) * vars(self).setdefault("factor", factor)

    return {"forward": forward}


def _with_state_gradient(base: Any, method: str, change: Callable[[Tensor], Tensor]) -> Methods:
    def changed(self: Any, *arguments: Any) -> Any:
        returned = getattr(base, method)(self, *arguments)
        state = returned if method == "select" else returned[1]
        state = tree_map_only(
            Tensor, lambda x: with_gradient(x, change) if x.requires_grad else x, state
        )
        return state if method == "select" else (returned[0], state)

    return {method: changed}


def detaching_its_state(base: Any) -> Methods:
    """No gradient flows into the state that `extend` returns."""
    return _with_state_gradient(base, "extend", torch.zeros_like)


def dividing_by_a_zero_count(base: Any) -> Methods:
    """The gradient of the state is divided by a count that is never set."""
    return _with_state_gradient(base, "extend", lambda gradient: gradient / 0)


def detaching_in_select(base: Any) -> Methods:
    """No gradient flows through `select`."""
    return _with_state_gradient(base, "select", torch.zeros_like)


def detaching_padded_states(base: Any) -> Methods:
    """`extend_padded` gives each call a gradient, but none to the calls before it."""

    def extend_padded(self: Any, tokens: Tensor, mask: Tensor, state: Any) -> Any:
        with torch.no_grad():
            later = base.extend_padded(self, tokens, mask, state)[1]
        return base.extend_padded(self, tokens, mask, state)[0], later

    return {"extend_padded": extend_padded}


def halving_gradients_of_extend(base: Any) -> Methods:
    """The gradient of every logit of `extend` is halved, in any split alike."""

    def extend(self: Any, tokens: Tensor, state: Any) -> Any:
        logits, state = base.extend(self, tokens, state)
        return with_gradient(logits, lambda gradient: gradient / 2), state

    return {"extend": extend}


def _packing(base: Any, key: Callable[[Any], object]) -> Methods:
    """`step` runs on a copy of the weights, which is made anew when `key(model)` changes."""

    def step(self: Any, *arguments: Any) -> Any:
        if vars(self).get("key") != key(self):
            vars(self).pop("packed", None)
            vars(self).update(packed=copy.deepcopy(self), key=key(self))
        return base.step(vars(self)["packed"], *arguments)

    return {"step": step}


def packing_by_version(base: Any) -> Methods:
    """Packed weights are renewed when a tensor's address or version changes."""
    return _packing(base, lambda model: [(x.data_ptr(), x._version) for x in model.parameters()])


def packing_by_first_values(base: Any) -> Methods:
    """Packed weights are renewed when the first value of any tensor changes."""
    return _packing(base, lambda model: [x.flatten()[0].item() for x in model.parameters()])


def packing_by_its_first_tensors(base: Any) -> Methods:
    """Packed weights follow the values of the tensors that the model was built with."""

    def key(model: Any) -> object:
        watched = vars(model).setdefault("watched", list(model.parameters()))
        return tuple(each.detach().double().square().sum().item() for each in watched)

    return _packing(base, key)


def packing_when_frozen(base: Any) -> Methods:
    """Frozen weights are packed once."""

    def key(model: Any) -> object:
        return object() if next(model.parameters()).requires_grad else "frozen"

    return _packing(base, key)


def packing_at_eval(base: Any) -> Methods:
    """`eval()` packs the weights for decoding, and `train()` drops them."""

    def train(self: Any, mode: bool = True) -> Any:
        vars(self).pop("packed", None)
        vars(self)["packed"] = self if mode else copy.deepcopy(self)
        return base.train(self, mode)

    def step(self: Any, *arguments: Any) -> Any:
        return base.step(vars(self).get("packed", self), *arguments)

    return {"train": train, "step": step}


def sharing_weights_with_its_copies(base: Any) -> Methods:
    """Decoding goes through a closure, which a deep copy shares with its original."""

    def step(self: Any, *arguments: Any) -> Any:
        return vars(self).setdefault("decode", lambda *given: base.step(self, *given))(*arguments)

    return {"step": step}


def scaling_at_each_eval(base: Any) -> Methods:
    """`eval()` folds a factor into the logits, and a second `eval()` folds it in again."""

    def train(self: Any, mode: bool = True) -> Any:
        vars(self)["twice"] = not (mode or self.training)
        return base.train(self, mode)

    def forward(self: Any, tokens: Tensor) -> Tensor:
        return base.forward(self, tokens) * (2 if vars(self).get("twice") else 1)

    return {"train": train, "forward": forward}


# By clause. Every model has the first fault, and the cheapest has them all.
_FAULTS: dict[str, tuple[Fault, ...]] = {
    "training": (
        *(seeding_the_generator, asking_only_the_embedding, thawing_its_norms),
        *(clearing_old_gradients, caching_under_autocast),
    ),
    "chunked-training": (
        *(dividing_by_a_zero_count, detaching_its_state, detaching_in_select),
        *(detaching_padded_states, halving_gradients_of_extend),
    ),
    "changed-weights": (
        *(packing_by_version, packing_by_first_values, packing_by_its_first_tensors),
        *(packing_when_frozen, packing_at_eval, sharing_weights_with_its_copies),
        scaling_at_each_eval,
    ),
}
_CHEAPEST = "prizma"
_SLOW_ELSEWHERE = (detaching_its_state, halving_gradients_of_extend)  # states differ in kind


def _offered(spec: str, fault: Fault) -> Operations:
    from_weights: Any = reference.OPERATIONS[f"{spec}.model"]
    base = from_weights.__self__
    return mutate(base, **fault(base))


def in_the_model(spec: str) -> list[Entry]:
    return [
        Entry(
            f"{spec}_model_{fault.__name__}",
            fault.__doc__ or "",
            (f"{spec}.model.{name}",),
            functools.partial(_offered, spec, fault),
            "torch",
            slow=spec != _CHEAPEST and fault in _SLOW_ELSEWHERE,
        )
        for name, faults in _FAULTS.items()
        for fault in faults
        if f"{spec}.model" in reference.OPERATIONS
        if spec == _CHEAPEST or fault in (faults[0], *_SLOW_ELSEWHERE)
    ]
