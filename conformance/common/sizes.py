"""Sizes for the cases: fitted to what an adapter supports, and made large alone and in pairs."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from hypothesis import strategies as st

from seqconform.conformance.checks.check import Always, Case, Cases
from seqconform.conformance.common.pairs import Pairs
from seqconform.conformance.core import scope
from seqconform.conformance.core.scope import SMALL, Ties, fit, tied_sizes

Sizes: TypeAlias = Mapping[str, Any]

LONG = 8_200  # past a table of 8,192 positions
LONGEST = 32_800  # and past one of 32,768, which is also where int16 ends
_MOST_ROWS = 2**18  # the largest B·H·T of a case whose other sizes are small
_QUICK_TOKENS = 1_100
_LISTED = 16  # if SUPPORTS lists at most this many values or combinations, each gets a size case


def repeat_seconds(of_a_model: bool = False) -> float:
    """For how long a size case that is `repeated` looks for a race."""
    return scope.by_profile(0.3, 1.0) * (3 if of_a_model else 1)


def _tied(free: dict[str, Any], ties: Ties) -> dict[str, Any]:
    """Give each size that SUPPORTS ties to another the value of that other."""
    return free | {name: size for name, size in tied_sizes(ties, free).items() if name in free}


def tied(axis: str, other: str) -> bool:
    """Whether SUPPORTS has these two axes equal."""
    ties = scope.current().ties
    return ties.get(axis, axis) == ties.get(other, other)


def sizes(names: str, options: Iterable[Any]) -> st.SearchStrategy[Any]:
    """One of `options`, moved to a supported size. For `names` like "K V", options are tuples.

    A size does not fall to 1 unless 1 is an option, since most properties then say nothing.
    """
    axes = names.split()
    rows = [option if len(axes) > 1 else (option,) for option in options]

    def fitted(row: Sequence[Any]) -> Any:
        free = {
            axis: drawn if (value := fit(axis, drawn)) == 1 and 1 not in column else value
            for axis, drawn, column in zip(axes, row, zip(*rows, strict=True), strict=True)
        }
        found = tuple(_tied(free, scope.current().ties).values())
        return found if len(axes) > 1 else found[0]

    return st.sampled_from(rows).map(fitted)


def fitted_length(length: int) -> int:
    """For a length that is worked out, not picked. As in `sizes`, it does not fall to 1."""
    return length if (fitted := fit("T", length)) == 1 else fitted


def factored(wanted: Sequence[int], fields: Callable[..., dict[str, int]]) -> dict[str, int]:
    """`fields(*factors)` for sizes that divide one another, such as a width and its heads.

    The factors are those nearest to `wanted` that make every field a supported one.
    """
    declared, ties, ideal = scope.current().supported, scope.current().ties, fields(*wanted)
    fitting = all(value in declared.get(name, [value]) for name, value in ideal.items())
    if fitting and _tied(ideal, ties) == ideal:
        return ideal
    candidates = {
        name: frozenset([fit(name, value), *declared[name][:_LISTED]])
        for name, value in ideal.items()
        if name in declared
    }
    return _nearest(tuple(wanted), fields, tuple(candidates.items()), tuple(ties.items()))


@functools.cache
def _nearest(
    wanted: tuple[int, ...],
    fields: Callable[..., dict[str, int]],
    candidates: tuple[tuple[str, frozenset[int]], ...],
    ties: tuple[tuple[str, str], ...],
) -> dict[str, int]:
    targets = {1, *(value for _, values in candidates for value in values)}
    divisors = {n for target in targets for n in range(1, target + 1) if target % n == 0}

    def distance(factors: Sequence[int]) -> tuple[int, float]:
        found = fields(*factors)
        misfits = sum(found[name] not in values for name, values in candidates)
        misfits += _tied(found, dict(ties)) != found
        return misfits, sum(math.log(a / b) ** 2 for a, b in zip(factors, wanted, strict=True))

    return fields(*min(itertools.product(*(sorted(divisors | {n}) for n in wanted)), key=distance))


@st.composite
def pinned(draw: st.DrawFn, /, cases: Cases, **values: Any) -> Case:
    """`cases` with these sizes and regimes in place of drawn ones. An outer pin wins."""
    with scope.within(pinned={**values, **scope.current().pinned}):
        return draw(cases)


@st.composite
def unfitted(draw: st.DrawFn, cases: Cases, *names: str) -> Case:
    """`cases` in which `names` keep their drawn values, for a property that holds only at those."""
    supported = {n: each for n, each in scope.current().supported.items() if n not in names}
    with scope.within(supported=supported):
        return draw(cases)


def each(beside: Sizes | None = None, /, **values: Iterable[Any]) -> list[Sizes]:
    """A size case for each value of each name. All of them have the sizes `beside` too."""
    return [{**(beside or {}), name: value} for name in values for value in values[name]]


def _affordable(wanted: dict[str, Any], large: Sizes) -> dict[str, Any]:
    """Shrink B, H and T where SUPPORTS makes sizes large that a size case takes to be small.

    The longest of the axes that it names in `large` stays as it is.
    """
    growth = math.prod(
        max(1, values[0] / (wanted.get(name) or SMALL))
        for name, values in scope.current().supported.items()
        if type(values[0]) is int
    )
    axes = sorted(
        wanted.keys() & {"B", "H", "T"}, key=lambda axis: (axis in large, wanted[axis], axis)
    )
    for axis in axes[:-1] if axes and axes[-1] in large else axes:
        excess = growth * math.prod(wanted[each] for each in axes) / _MOST_ROWS
        if excess > 1 and wanted[axis] > 2:
            wanted[axis] = max(2, int(wanted[axis] / excess))
    return wanted


@st.composite
def _size_cases(draw: st.DrawFn, cases: Cases, base: Sizes, large: Sizes, only: Sizes) -> Case:
    """`cases` at `base` and `large`, as if the adapter supported `only` those values."""
    supported = scope.current().supported  # narrower by now, if the run keeps to a few shapes
    only = {name: value for name, value in only.items() if value in supported[name]}
    supported = {**supported, **{name: [only[name]] for name in only}}
    with scope.within(supported=supported):
        wanted = _affordable({**base, **large}, large)
        shown = {name: wanted[name] for name in large}
        return {"rung": {**shown, **only}, **draw(pinned(cases, **wanted))}


def _is_in_profile(case: Sizes) -> bool:
    return scope.current().profile != "quick" or case.get("T", 0) <= _QUICK_TOKENS


@dataclass(frozen=True)
class Ladder:
    """Size cases, which every seed runs: each of `rungs` makes one or two of `base`'s sizes large.

    List the cheap ones first. A case has the sizes that were set for it as its entry `rung`.
    """

    base: Sizes
    rungs: Sequence[Sizes]
    deep: Sequence[Sizes] = ()  # only in the deep profile
    pairs: Pairs | None = None  # with these, cases that cross the sizes of `rungs` follow them

    @functools.cached_property
    def pair_cases(self) -> list[Sizes]:
        return self.pairs.cases(self.base, self.rungs) if self.pairs else []

    def over(self, *strategies: Cases) -> Always:
        return functools.partial(self._strategies, strategies)

    def pairs_over(self, cases: Cases) -> list[Cases]:
        """Its pair cases alone, for a model whose other size cases come from several ladders."""
        only_pairs = [case for case in self.pair_cases if _is_in_profile(case)]
        return [_size_cases(cases, self.base, case, {}) for case in only_pairs]

    def _strategies(self, strategies: Sequence[Cases]) -> list[Cases]:
        profile, supported = scope.current().profile, scope.current().supported
        listed = {name: values for name, values in supported.items() if len(values) <= _LISTED}
        declared = each(**listed)
        if listed and math.prod(map(len, listed.values())) <= _LISTED:
            declared = [
                dict(zip(listed, row, strict=True)) for row in itertools.product(*listed.values())
            ]
        spared = self.pairs and self.pairs.deep and profile != "deep"
        crossed = [] if spared or scope.is_sparing() else self.pair_cases
        large = [
            case
            for case in (*self.rungs, *(self.deep if profile == "deep" else ()), *crossed)
            if not (case and case.keys() <= listed.keys())  # the declared values stand in for it
            if _is_in_profile(case)
        ]
        return [
            *(_size_cases(cases, self.base, {}, only) for only in declared for cases in strategies),
            *(_size_cases(cases, self.base, case, {}) for case in large for cases in strategies),
        ]
