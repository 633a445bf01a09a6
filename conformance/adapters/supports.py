"""An adapter's SUPPORTS: per operation, the values that an axis or a config field may have.

Its COMPILES_FOR names such sizes too.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, TypeAlias

from pydantic import Field, TypeAdapter, ValidationError

from seqconform.conformance.core.errors import Unsupported, suggestion
from seqconform.conformance.core.results import Declared, Range
from seqconform.conformance.core.scope import Supported, Ties, split_tie, tied_sizes
from seqconform.conformance.core.specs import Specs
from seqconform.spec.operation import Operation

Shape: TypeAlias = tuple[tuple[str, Any], ...]
"""In one call, each size that COMPILES_FOR names, with its value."""

_LONGEST_RANGE = 2**62
_LARGEST_LISTED = 2**20  # each listed value is graded, so it has to fit in memory


def _axes_of(operation: Operation) -> list[str]:
    inputs = [value for each in (operation, *operation.methods) for value in each.inputs]
    axes = [axis.partition("+")[0] for value in inputs for axis in value.shape]
    return [axis for axis in dict.fromkeys(axes) if not axis.isdigit()]


def _sizes_of(specs: Specs, operation: Operation) -> dict[str, Any]:
    """Each name that a declaration may use, with the type of its values."""
    sizes: dict[str, Any] = dict.fromkeys(_axes_of(operation), Annotated[int, Field(ge=1)])
    config = specs.of(operation.name).config
    for value in operation.inputs:
        if value.name == "config":
            fields = config.model_fields if config else {}
            sizes |= {name: Annotated[field.annotation, field] for name, field in fields.items()}
        elif value.kind == "plain":
            sizes[value.name] = int | str
    return sizes


def parse(specs: Specs, declared: Declared, offered: Sequence[str]) -> dict[str, Supported]:
    """Raise ValueError for a declaration that names or lists anything impossible."""
    parsed: dict[str, Supported] = {}
    for operation, table in declared.items():
        if operation not in offered:
            hint = suggestion(operation, offered)
            raise ValueError(f"SUPPORTS names {operation!r}, which is not in OPERATIONS{hint}")
        sizes = _sizes_of(specs, specs.operations[operation])
        for name in table.keys() - sizes.keys():
            raise ValueError(
                f"SUPPORTS[{operation!r}] names {name!r}{suggestion(name, sizes)}, "
                f"but its sizes are {', '.join(sizes)}"
            )
        parsed[operation] = {
            name: _values(f"SUPPORTS[{operation!r}][{name!r}]", values, sizes[name])
            for name, values in table.items()
            if not isinstance(values, str)
        }
    return parsed


def parse_ties(specs: Specs, declared: Declared) -> dict[str, Ties]:
    """Of a declaration that `parse` has accepted."""
    parsed: dict[str, Ties] = {}
    for operation, table in declared.items():
        axes = _axes_of(specs.operations[operation])
        parsed[operation] = ties = {n: to for n, to in table.items() if isinstance(to, str)}
        for name, other in ties.items():
            free = [axis for axis in axes if axis not in ties and name in axes]
            if split_tie(other)[0] not in free:
                also = f", or the axis that it equals ({', '.join(free)})" if free else ""
                raise ValueError(
                    f"SUPPORTS[{operation!r}][{name!r}] must be a list or a range of values{also}, "
                    f"but is {other!r:.60}"
                )
    return parsed


def parse_compiles_for(
    specs: Specs, declared: Mapping[str, Sequence[str]], offered: Sequence[str]
) -> dict[str, list[str]]:
    """Raise ValueError for an unknown name."""
    parsed = {}
    for name, listed in declared.items():
        if name not in offered:
            hint = suggestion(name, offered)
            raise ValueError(f"COMPILES_FOR names {name!r}, which is not in OPERATIONS{hint}")
        # A model's rows and tokens are not among them: a session needs many of each.
        sizes = _sizes_of(specs, specs.operations[name].model_copy(update={"methods": ()}))
        for unknown in (each for each in listed if each not in sizes):
            raise ValueError(
                f"COMPILES_FOR[{name!r}] names {unknown!r}{suggestion(unknown, sizes)}, "
                f"but it can name {', '.join(sizes) or 'nothing'}"
            )
        parsed[name] = list(dict.fromkeys(listed))
    return parsed


def _values(where: str, given: Range | Sequence[Any], kind: Any) -> Sequence[Any]:
    if isinstance(given, Range):  # len() refuses a longer range, and no array is as long
        values: Sequence[Any] = range(
            given.start, min(given.stop, given.start + _LONGEST_RANGE), given.step
        )
    else:
        values = given
    for value in values[:2] if isinstance(values, range) else values:
        try:
            TypeAdapter(kind).validate_python(value, strict=True)
        except ValidationError as error:
            raise ValueError(f"{where} holds {value!r}: {error.errors()[0]['msg']}") from None
        if type(value) is int and value > _LARGEST_LISTED:
            raise ValueError(f"{where} holds {value:,}; the most is {_LARGEST_LISTED:,}")
    if isinstance(values, range):
        return values
    return sorted(
        set(values), key=lambda value: (0, value) if type(value) is int else (1, str(value))
    )


def require_supported(
    operation: str, supported: Supported, ties: Ties, sizes: Mapping[str, Any]
) -> None:
    tied = {name: [size] for name, size in tied_sizes(ties, sizes).items()}
    for name, values in {**supported, **tied}.items():
        if name in sizes and sizes[name] not in values:
            raise Unsupported(f"{operation} with {name}={sizes[name]}")
