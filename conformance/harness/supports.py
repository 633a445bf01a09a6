"""An adapter's SUPPORTS: per operation, the values that an axis or a config field may have."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, TypeAlias

from pydantic import Field, TypeAdapter, ValidationError

from conformance.harness.outcomes import Unsupported, suggestion
from conformance.report.model import Declared, Range
from spec.architecture import all_operations, architectures
from spec.operation import Operation

Supported: TypeAlias = Mapping[str, Sequence[Any]]
"""By the name of a size: its values, with numbers in ascending order."""

_LARGEST_LISTED = 2**20  # each listed value is graded, so it has to fit in memory


def _sizes_of(operation: Operation) -> dict[str, Any]:
    """Each name that a declaration may use, with the type of its values."""
    inputs = [value for each in (operation, *operation.methods) for value in each.inputs]
    axes = [axis for value in inputs for axis in value.shape if not axis.isdigit()]
    sizes: dict[str, Any] = dict.fromkeys(axes, Annotated[int, Field(ge=1)])
    for value in operation.inputs:
        if value.name == "config":
            fields = architectures()[operation.name.partition(".")[0]].config.model_fields
            sizes |= {name: Annotated[field.annotation, field] for name, field in fields.items()}
        elif value.kind == "plain":
            sizes[value.name] = int | str
    return sizes


def parse(declared: Declared, offered: Sequence[str]) -> dict[str, Supported]:
    """Raise ValueError for a declaration that names or lists anything impossible."""
    parsed: dict[str, Supported] = {}
    for operation, table in declared.items():
        if operation not in offered:
            hint = suggestion(operation, offered)
            raise ValueError(f"SUPPORTS names {operation!r}, which is not in OPERATIONS{hint}")
        sizes = _sizes_of(all_operations()[operation])
        for name in table.keys() - sizes.keys():
            raise ValueError(
                f"SUPPORTS[{operation!r}] names {name!r}{suggestion(name, sizes)}, "
                f"but its sizes are {', '.join(sizes)}"
            )
        parsed[operation] = {
            name: _values(f"SUPPORTS[{operation!r}][{name!r}]", values, sizes[name])
            for name, values in table.items()
        }
    return parsed


def _values(where: str, given: Range | Sequence[Any], kind: Any) -> Sequence[Any]:
    values = range(given.start, given.stop, given.step) if isinstance(given, Range) else given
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


def require_supported(operation: str, supported: Supported, sizes: Mapping[str, Any]) -> None:
    for name, values in supported.items():
        if name in sizes and sizes[name] not in values:
            raise Unsupported(f"{operation} with {name}={sizes[name]}")
