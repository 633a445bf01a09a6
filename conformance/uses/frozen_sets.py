"""Which variables to freeze: the sets that fine-tuning uses, and those that cover the rest."""

import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence

from seqconform.conformance.common.drawing import Rng
from seqconform.spec.tensor import Weights

_FEW = 8  # of so many groups, each is frozen alone and trained alone
_DRAWN = 3
_NAMED = 4


def frozen_sets(
    variables: Weights, arguments: Sequence[str], rng: Rng, thorough: bool
) -> list[list[str]]:
    """`arguments` are those of the variables that are no weights. No set has them all."""
    weights = [name for name in variables if name not in arguments]
    inputs = [[name] for name in arguments]
    groups = [*inputs, weights] if weights else inputs
    trained = [*groups, *(_others(variables, group) for group in groups)]
    if weights:
        trained += [
            weights[:1],  # the embedding, which is often the head as well
            weights[-1:],
            weights[1:],
            [name for name in weights if variables[name].ndim < 2],  # norms and biases
            *_separating(_grouped(weights, lambda name: re.sub(r"\d+", "", name)), rng, thorough),
        ]
        layers = _grouped(
            weights, lambda name: re.split(r"(?<=\d)\.", name)[0] if "." in name else name
        )
        layers = [each for each in layers if len(each) > 1]
        trained += [layers[-1], _others(variables, layers[-1])] if layers else []
    names = list(variables)
    for _ in range(_DRAWN if thorough else 0):
        one = [str(rng.choice(names))]
        trained += [one, _others(variables, one), [x for x in names if rng.random() < 0.5]]
    found = dict.fromkeys(tuple(_others(variables, each)) for each in trained if each)
    return [list(each) for each in found if each]


def _others(variables: Weights, names: Sequence[str]) -> list[str]:
    left_out = set(names)
    return [name for name in variables if name not in left_out]


def _grouped(names: Sequence[str], key: Callable[[str], str]) -> list[list[str]]:
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(key(name), []).append(name)
    return list(groups.values())


def _separating(groups: list[list[str]], rng: Rng, thorough: bool) -> Iterator[list[str]]:
    """A few sets, such that for any two groups some set has the first and lacks the second."""
    if thorough and len(groups) <= _FEW:
        yield from groups
        yield from ([x for other in groups if other is not each for x in other] for each in groups)
        return
    count = next(n for n in itertools.count(2) if math.comb(n, n // 2) >= len(groups))
    # No half of the sets contains another half, so each group is given one of its own.
    halves = rng.permutation(list(itertools.combinations(range(count), count // 2)))
    for number in range(count):
        yield [
            x for group, half in zip(groups, halves, strict=False) if number in half for x in group
        ]


def described(variables: Weights, frozen: Sequence[str]) -> str:
    trained = _others(variables, frozen)
    names = min(frozen, trained, key=len)
    listed = ", ".join(names[:_NAMED])
    listed += f" and {len(names) - _NAMED} others" if len(names) > _NAMED else ""
    return f"with {listed} frozen" if names is frozen else f"with all frozen but {listed}"
