"""An adapter's READINGS: its choices, where a document is silent and they are not ours."""

from collections.abc import Mapping, Sequence

from seqconform.conformance.core.errors import suggestion
from seqconform.spec.architecture import all_readings, architectures
from seqconform.spec.clause import UNLISTED
from seqconform.spec.departure import Departure


def departures_of(spec: str) -> Sequence[Departure]:
    return architectures()[spec].departures


def choices_of(reading: str) -> list[Departure]:
    return [each for each in departures_of(reading.partition(".")[0]) if each.reading == reading]


def parse(declared: Mapping[str, str]) -> list[Departure]:
    """What the equations must follow. Raise ValueError for an unknown reading or choice."""
    for name, choice in declared.items():
        reading = all_readings().get(name)
        if reading is None:
            hint = suggestion(name, all_readings())
            raise ValueError(f"READINGS names {name!r}, which is not a reading{hint}")
        if reading.field:
            raise ValueError(f"{name} is the config field {reading.field}: declare it in SUPPORTS")
        if choice not in (choices := [*reading.others, UNLISTED]):
            raise ValueError(
                f"READINGS[{name!r}] is {choice!r}, but must be {' or '.join(map(repr, choices))}; "
                "for our own choice, leave it out"
            )
    return [each for name in declared for each in choices_of(name) if each.choice == declared[name]]


def without_equations(declared: Mapping[str, str], spec: str) -> list[str]:
    """The spec's readings that bear on its equations, and whose declared choice has none."""
    unlisted = [name for name, choice in declared.items() if choice == UNLISTED]
    return [name for name in unlisted if name.startswith(f"{spec}.") and choices_of(name)]
