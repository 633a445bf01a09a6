"""Chooses a dozen shapes to stand for all that an operation's checks draw."""

import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping

from seqconform.conformance.adapters.supports import Shape

MOST_SHAPES = 12
_WIDE = 64  # from here on a kernel has a path for each size, and below it for each kind of size
_MANY = 16
_LARGE_GROUP = 4
_OFTEN = 0.15  # of the drawn cases
_FAR = 10  # doublings


class ShapeChoice:
    """First one that is large in all sizes, then each time the one that adds the most traits."""

    def __init__(self, drawn: Counter[Shape]) -> None:
        # Sizes that are often equal are of one sort, as H and G are, or K and V.
        equal = Counter(
            (one, other)
            for shape in drawn.elements()
            for (one, a), (other, b) in itertools.combinations(_counts(shape).items(), 2)
            if a == b
        )
        self._pairs = [pair for pair, count in equal.items() if count > _OFTEN * drawn.total()]
        traits = {shape: list(self._traits(shape)) for shape in drawn}
        seen = Counter(trait for shape in drawn.elements() for trait in traits[shape])
        worth = {trait: math.log(1 + count) for trait, count in seen.items()}

        least = dict(sorted((x for shape in drawn for x in _counts(shape).items()), reverse=True))

        def growth(shape: Shape) -> tuple[float, float]:
            factors = [count / least[name] for name, count in _counts(shape).items()]
            return min(factors, default=1), math.prod(factors)

        def gain(shape: Shape) -> tuple[float, int]:
            return math.fsum(map(worth.__getitem__, traits[shape])), drawn[shape]

        self.shapes: list[Shape] = []
        while traits and len(self.shapes) < MOST_SHAPES:
            self.shapes.append(max(traits, key=gain) if self.shapes else max(traits, key=growth))
            for trait in traits.pop(self.shapes[-1]):
                worth[trait] /= 8

    def nearest_first(self, drawn: Shape, wanted: Collection[str]) -> list[Shape]:
        """Above all, sizes that are equal stay so and others do not: a check may be on that.

        The sizes that a size case is about are `wanted`, and count as much.
        """

        def distance(shape: Shape) -> float:
            was, now = _counts(drawn), _counts(shape)
            both = was.keys() & now.keys()
            switched = sum(name not in both for name, _ in set(drawn) - set(shape))
            regrouped = sum(
                (was.get(a) == was.get(b)) != (now.get(a) == now.get(b)) for a, b in self._pairs
            )
            doublings = math.fsum(
                abs(math.log2(was[name] / now[name])) * (_FAR if name in wanted else 1)
                for name in both
            )
            return _FAR * (switched + regrouped) + doublings

        return sorted(self.shapes, key=distance)

    def _traits(self, shape: Shape) -> Iterator[object]:
        """What a kernel may pick a path by, or get wrong."""
        counts = _counts(shape)
        yield from ((name, value) for name, value in shape if name not in counts)
        for name, count in counts.items():
            yield name, _kind(count), count.bit_length() if count >= _WIDE else "small"
        for pair in self._pairs:
            if counts.keys() >= set(pair):
                smaller, larger = sorted(counts[name] for name in pair)
                ratio = "no multiple" if larger % smaller else _kind(larger // smaller)
                yield pair, "ratio", ratio, larger >= _MANY
                if smaller < _MANY and larger % smaller == 0 and larger > _LARGE_GROUP * smaller:
                    yield pair, "large group"
                yield (
                    pair,
                    "order",
                    counts[pair[0]] == larger,
                    counts[pair[1]] == larger,
                    smaller > 1,
                )
                if smaller >= _WIDE:
                    yield pair, "wide", smaller.bit_length()


def _counts(shape: Shape) -> Mapping[str, int]:
    """Those of its values that count something. A config has switches too."""
    return {name: value for name, value in shape if type(value) is int and value > 0}


def _kind(count: int) -> str:
    if count % 2:
        return "one" if count == 1 else "odd"
    return "power of two" if count.bit_count() == 1 else "even"
