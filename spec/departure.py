"""Known ways to depart from our equations: the other readings, and common mistakes.

The equations stay as literal as they can be. A departure stands in for some of their functions.
"""

import contextlib
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from seqconform.spec import evaluation
from seqconform.spec.clause import Reading
from seqconform.spec.evaluation import Replacements
from seqconform.spec.tensor import Array

Equation = TypeVar("Equation", bound=Callable[..., Any])


def replaceable(equation: Equation) -> Equation:
    @functools.wraps(equation)
    def current(*arguments: Any) -> Any:
        chosen: Callable[..., Any] = equation
        for replacements in evaluation.current().replacements:
            if current in replacements:
                chosen = functools.partial(replacements[current], chosen)
        return chosen(*arguments)

    return cast(Equation, current)


def replaced(*replacements: Replacements) -> contextlib.AbstractContextManager[None]:
    return evaluation.within(replacements=(*evaluation.current().replacements, *replacements))


@dataclass(frozen=True)
class Departure:
    says: str
    replacements: Replacements = field(default_factory=dict)
    reading: str | None = None  # a mistake has none: no reading of the document allows it
    choice: str | None = None
    unused: tuple[str, ...] = ()  # globs of the checkpoint's tensors that then have no effect
    # In place of `replacements`, for code that follows the equations but takes other arguments: by
    # an argument's name, what to make of it.
    expects: Mapping[str, Callable[[Array], Array]] = field(default_factory=dict)


def other_choice(
    reading: Reading, name: str, replacements: Replacements, *unused: str
) -> Departure:
    return Departure(
        f"{reading.point}: {reading.others[name]}", replacements, reading.id, name, unused
    )
