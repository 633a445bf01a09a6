"""An adapter's READINGS: its choices, where a document is silent and they are not ours."""

from collections.abc import Mapping

from seqconform.conformance.core.errors import suggestion
from seqconform.conformance.core.specs import Specs
from seqconform.spec.architecture import Spec
from seqconform.spec.clause import UNLISTED, Clause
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


def without_equations(declared: Mapping[str, str], spec: Spec, clause: Clause) -> list[str]:
    """The readings that bear on the clause's equations, and whose declared choice has none."""
    unlisted = [each for each in spec.readings if declared.get(each.id) == UNLISTED]
    bearing = [each.id for each in unlisted if spec.changed_by(each) & set(clause.operations)]
    return [name for name in bearing if clause.basis == "composed" and choices_of(spec, name)]
