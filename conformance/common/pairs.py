"""Size cases in which two sizes are large at once, worked out from those with one large size.

Code picks its path, its tiles and its integer types by several sizes together. For every two sizes
one case has both well up their ranges. For the row's length and any other size, two more have one
of them as large as the cost allows. Each size also meets each value of each option.
"""

import itertools
import math
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from seqconform.conformance.core.scope import SMALL

Sizes: TypeAlias = Mapping[str, Any]

_COUNTS = ("B", "T", "N")  # any number of rows or tokens is valid, unlike any width
_WELL_UP = 0.6  # of the way from a size's small value to its largest, on a logarithmic scale
_SEVERAL_CHUNKS = 130  # tokens


def product(sizes: Sizes) -> float:
    return math.prod(max(1, size) for size in sizes.values() if type(size) is int)


@dataclass(frozen=True, kw_only=True)
class Pairs:
    """How a ladder crosses its sizes. The defaults suit a kernel whose work is their product."""

    # By default, each that some size case raises alone: it then depends on no other.
    sizes: Sequence[str] = ()
    # Picks and their values. Added are those that size cases name and the base leaves open.
    options: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    cost: Callable[[Sizes], float] = product
    # The most that a case may cost. By default, the median cost of each size's largest case.
    bound: float = 0
    # What else a case needs, such as a row that is longer than its window.
    needs: Callable[[Sizes], Sizes] = lambda sizes: {}
    deep: bool = False  # whether only the deep profile has them

    def cases(self, base: Sizes, single: Sequence[Sizes]) -> list[Sizes]:
        return _Crossing(self, base, single).cases()


class _Crossing:
    def __init__(self, pairs: Pairs, base: Sizes, single: Sequence[Sizes]) -> None:
        self._pairs, self._base, self._single = pairs, base, single
        alone = [(names[0], case) for case in single if len(names := self._raised(case)) == 1]
        raised = [(name, case) for case in single for name in self._raised(case)]
        among = [each for each in raised if each[0] in pairs.sizes] if pairs.sizes else alone
        self._levels = {
            name: self._levels_of(name, [case[name] for each, case in among if each == name])
            for name, _ in among
        }
        self._small = {name: self._small_value(name) for name in self._levels}
        # Rows and heads multiply every cost, so a case that is not about them may have one.
        self._fewer = {name: 1 for name in ("B", "H") if any(x.get(name) == 1 for x in single)}
        largest = [
            max(self._cost_of(x) for each, x in raised if each == name and x[name] == levels[-1])
            for name, levels in self._levels.items()
        ]
        self._bound = pairs.bound or statistics.median(largest or [0])
        self._options = {**_open_picks(base, single), **pairs.options}

    def cases(self) -> list[Sizes]:
        packed: list[Sizes] = []
        for pair in itertools.combinations(self._levels, 2):
            for wanted in self._targets(*pair):
                if not any(_reaches(case, wanted) for case in self._single):
                    self._pack(packed, wanted)
        settings = [(name, value) for name, values in self._options.items() for value in values]
        unmet = dict.fromkeys(itertools.product(self._levels if packed else (), settings))
        found: list[Sizes] = []
        while packed:
            for case in packed:
                found.append(self._with_options(self._grown(case), unmet, len(found)))
            packed = []
            for name, _ in unmet:
                self._pack(packed, {name: self._affordable_alone(name)})
        return [{**self._whole(case), "pair": True} for case in found]

    def _small_value(self, name: str) -> int:
        return max(1, self._base.get(name) or SMALL)

    def _raised(self, case: Sizes) -> list[str]:
        return [n for n, x in case.items() if type(x) is int and x > self._small_value(n)]

    def _levels_of(self, name: str, named: Sequence[int]) -> list[int]:
        """One value for each doubling: a named one if there is any, and then the largest."""
        levels = {max(named)}
        for power in (2**n for n in range(1, max(named).bit_length())):
            made = power + 2 if name in _COUNTS and power > 4 else power
            levels.add(min((each for each in named if power <= each < 2 * power), default=made))
        return sorted(
            each for each in levels if 2 * self._small_value(name) <= each <= max(named)
        ) or [max(named)]

    def _height(self, name: str, value: int) -> float:
        small, largest = self._small[name], self._levels[name][-1]
        return math.log(value / small) / math.log(largest / small)

    def _whole(self, case: Sizes) -> Sizes:
        case = {**self._fewer, **case}
        return {**case, **self._pairs.needs({**self._base, **case})}

    def _cost_of(self, case: Sizes) -> float:
        return self._pairs.cost({**self._small, **self._base, **case})

    def _fits(self, case: Sizes) -> bool:
        return self._cost_of(self._whole(case)) <= self._bound

    def _targets(self, one: str, other: str) -> Iterator[Sizes]:
        """The least values of the two that some case must reach."""
        every = [{one: a, other: b} for a in self._levels[one] for b in self._levels[other]]
        affordable = list(filter(self._fits, every)) or every[:1]

        def evenly_high(case: Sizes) -> tuple[float, ...]:
            heights = sorted(min(_WELL_UP, self._height(*each)) for each in case.items())
            return (*heights, -product(case))

        yield max(affordable, key=evenly_high)
        if "T" in (one, other):
            size = other if one == "T" else one
            yield max(affordable, key=lambda case: (case["T"], -case[size]))
            yield max(
                affordable,
                key=lambda case: (min(case["T"], _SEVERAL_CHUNKS), case[size], -case["T"]),
            )

    def _affordable_alone(self, name: str) -> int:
        levels = [each for each in self._levels[name] if self._fits({name: each})]
        well_up = (each for each in levels if self._height(name, each) >= _WELL_UP)
        return next(well_up, (levels or self._levels[name][:1])[-1])

    def _pack(self, packed: list[Sizes], wanted: Sizes) -> None:
        """Into a case that has those values already, or else the one that gets least dearer."""

        def merged(place: int) -> Sizes:
            return {
                **packed[place],
                **{n: max(x, packed[place].get(n, 0)) for n, x in wanted.items()},
            }

        def dearer(place: int) -> float:
            return self._cost_of(self._whole(merged(place))) - self._cost_of(
                self._whole(packed[place])
            )

        places = [
            n for n, case in enumerate(packed) if _reaches(case, wanted) or self._fits(merged(n))
        ]
        if places:
            place = min(places, key=dearer)
            packed[place] = merged(place)
        else:
            packed.append(wanted)

    def _grown(self, case: Sizes) -> Sizes:
        """What is left of the bound goes to its lowest sizes."""
        for name in sorted(case, key=lambda name: self._height(name, case[name])):
            higher = [each for each in self._levels[name] if each > case[name]]
            if higher and self._fits(larger := {**case, name: higher[0]}):
                return self._grown(larger)
        return case

    def _with_options(
        self, case: Sizes, unmet: dict[tuple[str, tuple[str, Any]], None], place: int
    ) -> Sizes:
        """For each option, the value that most of the case's sizes have yet to meet."""
        chosen = {}
        for turn, (option, values) in enumerate(self._options.items()):
            start = place // (1 + turn % 3) % len(values)  # so that options do not move in step
            counts = {
                value: sum((name, (option, value)) in unmet for name in case)
                for value in (*values[start:], *values[:start])
            }
            chosen[option] = max(counts, key=counts.__getitem__)
        for met in itertools.product(case, chosen.items()):
            unmet.pop(met, None)
        return {**case, **chosen}


def _reaches(case: Sizes, wanted: Sizes) -> bool:
    return all((case.get(name) or 0) >= value for name, value in wanted.items())


def _open_picks(base: Sizes, single: Sequence[Sizes]) -> dict[str, list[str]]:
    """Those that every size case sets or draws at will, such as a kernel's form."""
    values: dict[str, list[str]] = {}
    for name, value in dict.fromkeys(
        each for case in single for each in case.items() if isinstance(each[1], str)
    ):
        if name not in base:
            values.setdefault(name, []).append(value)
    return {name: each for name, each in values.items() if len(each) > 1}
