"""An adapter's READINGS: its choices, where a document is silent and they are not ours."""

from collections.abc import Mapping

from seqconform.conformance.core.errors import suggestion
from seqconform.conformance.core.specs import Specs
from seqconform.spec.architecture import Spec
from seqconform.spec.clause import UNLISTED
from seqconform.spec.departure import Departure


def choices_of(spec: Spec, reading: str) -> list[Departure]:
    return [each for each in spec.departures if each.reading == reading]


def parse(specs: Specs, declared: Mapping[str, str]) -> list[Departure]:
    """What the equations must follow. Raise ValueError for an unknown reading or choice."""
    for name, choice in declared.items():
        reading = specs.readings.get(name)
        if reading is None:
            hint = suggestion(name, specs.readings)
            raise ValueError(f"READINGS names {name!r}, which is not a reading{hint}")
        if reading.field:
            raise ValueError(f"{name} is the config field {reading.field}: declare it in SUPPORTS")
        if choice not in (choices := [*reading.others, UNLISTED]):
            raise ValueError(
                f"READINGS[{name!r}] is {choice!r}, but must be {' or '.join(map(repr, choices))}; "
                "for our own choice, leave it out"
            )
    possible = (each for name in declared for each in choices_of(specs.of(name), name))
    return [each for each in possible if each.choice == declared[each.reading or ""]]


def without_equations(declared: Mapping[str, str], spec: Spec) -> list[str]:
    """The spec's readings that bear on its equations, and whose declared choice has none."""
    unlisted = [name for name, choice in declared.items() if choice == UNLISTED]
    return [name for name in unlisted if choices_of(spec, name)]
