"""`PART.serving`: a kernel's results depend neither on earlier calls nor on how it is called."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from seqconform.conformance.checks.check import Check
from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.common.manners import FAILING_ALLOCATIONS, MANNERS, in_manner, unjudged
from seqconform.conformance.common.part import Inputs, Part, as_tuple
from seqconform.conformance.common.sizes import pinned
from seqconform.conformance.core.errors import NotOffered, OutOfRange
from seqconform.conformance.numerics.precision import is_float_array, stored
from seqconform.conformance.uses.near_misses import near_misses
from seqconform.conformance.uses.rows import axis_length, first_tokens
from seqconform.conformance.uses.subject import Subject
from seqconform.conformance.worker.wire import leaves, map_leaves

_CHUNKED = 70  # tokens: past a chunk of 64, where a kernel has more to keep
_LENGTHS = 18  # more shapes than a cache of 16 holds
_FEW_VALUES = 2**18  # past this many, a case is cut short to save time
_SHORT = 6
# These need no particular inputs.
_PLAIN_MANNERS = (
    *("overwritten", "watched", "offset storage", "int32", "float64 default", "more threads"),
    *("another thread", "two threads", "handed on", "inference mode"),
)


class KnownCall:
    """A call that has been made once. It must give the same results whenever it is made again."""

    def __init__(self, trial: Trial, part: Part, inputs: Inputs) -> None:
        self._trial, self._part = trial, part
        self.inputs, self.oracle, self._number = inputs, part.oracle(inputs), trial.calls
        # As copies they are no vector, which could not show this clause.
        self.results = tuple(each.copy() for each in as_tuple(part.call(trial, inputs)))
        self._returned = trial.last_results

    def require_equation(self, when: str) -> None:
        with contextlib.suppress(OutOfRange):
            only = self._part.determined
            self._part.require_results(self._trial, self.results, self.oracle, only, f"{when}, ")

    def require_again(self, when: str) -> None:
        found = as_tuple(self._part.call(self._trial, self.inputs))
        for index, value in enumerate(self._part.operation.outputs):
            then, axes = self.results[index], " ".join(value.shape)
            what = f"against an earlier call on the same values, {when}, {value.name}"
            if value.name in self._part.chosen or not np.isfinite(then).all():
                continue
            if value.kind == "float":
                self._trial.agree(what, found[index], then, self.oracle.map(leaves)[index], axes)
            else:
                self._trial.same(what, found[index], then, axes)

    def require_kept(self) -> None:
        now = self._trial.reread(self._number) or ()
        later = self._trial.calls - self._number - 1
        for value, kept, then in zip(
            self._part.operation.outputs, now, self._returned, strict=False
        ):
            if np.isfinite(then).all():
                what = f"{later} calls after it was returned, {value.name}"
                self._trial.same(what, kept, then, " ".join(value.shape))


def part_of(subject: Subject, inputs: Inputs) -> Part:
    part = subject.equations
    if not isinstance(part, Part):
        raise NotOffered("the spec binds no Part of this operation to a name")
    if part.is_random(inputs):
        raise OutOfRange("no one result is right")
    return part


def serving(subject: Subject) -> Check:
    def holds(trial: Trial, inputs: Inputs, seed: int) -> None:
        part, inputs = part_of(subject, inputs), stored(inputs)
        values = sum(np.size(leaf) for leaf in leaves(inputs))
        long = axis_length(part.operation, inputs, "T") > _SHORT
        if long and values > _FEW_VALUES and _may_shorten(trial, _SHORT):
            inputs = first_tokens(part.operation, inputs, _SHORT)
        first = KnownCall(trial, part, inputs)
        # Results that are merely wrong break another clause. Then only repeats are judged.
        right = trial.holds(lambda: first.require_equation("at first"))
        last = _require_fresh_results(trial, part, first, right, np.random.default_rng(seed))
        _require_any_order_of_lengths(trial, part, first, right)
        _require_recovery(trial, first, last, part)
        _require_any_storage(trial, part, first)
        for manner in (each for each in _PLAIN_MANNERS if each in trial.adapter.manners):
            _require_manner(trial, manner, first, last)

    step = pinned(subject.cases, B=2, T=1)
    chunked = pinned(subject.cases, B=2, T=_CHUNKED)
    return subject.check(
        holds, chunked, examples=1, simplest=False, uses_equations=False, always=lambda: [step]
    )


def _may_shorten(trial: Trial, length: int) -> bool:
    compiled = trial.adapter.compiles_for.get(trial.operation.name, ())
    return trial.supports("T", length) and not {"T", "N"} & set(compiled)


def _require_fresh_results(
    trial: Trial, part: Part, first: KnownCall, right: bool, rng: np.random.Generator
) -> KnownCall:
    """Each near miss in arrays of its own, and then all again in one set. Return the last."""
    calls, changes = [first], ["some values of each argument"]
    for change, inputs in near_misses(part.operation, first.inputs, rng):
        calls.append(KnownCall(trial, part, inputs))
        changes.append(change)
        if right:
            calls[-1].require_equation(f"after a call that differs only by {change}")
    for call in calls:
        call.require_kept()
    with trial.calling(reuse_buffers=True):
        for call, change in zip(calls, changes, strict=True):
            call.require_again(f"in the arrays of a call that differs only by {change}")
    return calls[-1]


def _require_any_order_of_lengths(trial: Trial, part: Part, first: KnownCall, right: bool) -> None:
    """Ever longer calls, a call of NaNs, and ever shorter ones. Scratch memory then holds NaNs."""
    length, calls = axis_length(part.operation, first.inputs, "T"), []
    for shorter in range(1, min(length, _LENGTHS + 1)):
        with contextlib.suppress(OutOfRange):
            if _may_shorten(trial, shorter):
                calls.append(_after_autocast(trial, part, first.inputs, shorter, right))
    nans = map_leaves(lambda x: np.full_like(x, np.nan) if is_float_array(x) else x, first.inputs)
    for turn, call in enumerate([first, *reversed(calls)]):
        if spoiled := turn % 6 < 2:
            with unjudged(trial):
                part.call(trial, nans)
        call.require_again("after a call of NaNs" if spoiled else "after a longer call")


def _after_autocast(
    trial: Trial, part: Part, inputs: Inputs, length: int, right: bool
) -> KnownCall:
    """Some lengths are first met under autocast, whose tables must not serve a plain call."""
    inputs = first_tokens(part.operation, inputs, length)
    if autocast := right and length % 6 == 5 and "autocast" in trial.adapter.manners:
        with unjudged(trial), trial.calling("autocast"):
            part.call(trial, inputs)
    call = KnownCall(trial, part, inputs)
    if autocast:
        call.require_equation("after the same call under autocast")
    return call


def _require_recovery(trial: Trial, first: KnownCall, last: KnownCall, part: Part) -> None:
    for at, call in zip(FAILING_ALLOCATIONS, itertools.cycle([last, first])):
        calls = trial.calls
        if "interrupted" in trial.adapter.manners:
            with unjudged(trial), trial.calling("interrupted", at=at):
                part.call(trial, call.inputs)
        if "interrupted" not in trial.adapter.manners or trial.calls > calls:
            return  # the call makes fewer allocations
        call.require_again(f"after running out of memory in it at allocation {at}")


def _require_any_storage(trial: Trial, part: Part, first: KnownCall) -> None:
    for manner, names, changed in _repeated_values(part, first.inputs):
        if manner in trial.adapter.manners:
            gave_nan, call = trial.gave_nan, KnownCall(trial, part, first.inputs | changed)
            trial.gave_nan = gave_nan  # such values may be outside the contract
            with in_manner(trial, manner), contextlib.suppress(OutOfRange):
                call.require_again(names)


def _repeated_values(part: Part, inputs: Inputs) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Arguments with values that can share memory: between two of them, or between their rows."""
    floats = [x for x in part.operation.inputs if x.kind == "float" and not x.in_place]
    for name in (value.name for value in floats if len(value.shape) > 1):
        rows = np.repeat(inputs[name][:1], len(inputs[name]), axis=0)
        yield "expanded", f"with {name} expanded from its first row", {name: rows}
    for pair in itertools.combinations(floats, 2):
        small, large = sorted((value.name for value in pair), key=lambda n: abs(inputs[n]).max())
        signs = [set(np.unique(np.sign(inputs[name]))) for name in (small, large)]
        alike = inputs[small].shape == inputs[large].shape and pair[0].wide == pair[1].wide
        if alike and signs[0] <= signs[1]:
            yield "shared", f"with one tensor as {small} and as {large}", {large: inputs[small]}


def _require_manner(trial: Trial, manner: str, first: KnownCall, last: KnownCall) -> None:
    """The second call follows one on other values, and the third one on its own."""
    with in_manner(trial, manner):
        for call in (last, first, first) if manner == "overwritten" else (last, first):
            call.require_again(MANNERS[manner].says)
