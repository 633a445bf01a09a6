"""The functions that an adapter may offer, with their shape contracts."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Literal

from pydantic import Field

from seqconform.spec.clause import Frozen

Kind = Literal["float", "int", "bool", "arrays", "plain", "opaque"]
ARRAY_KINDS = ("float", "int", "bool")


class Value(Frozen):
    """An argument or a result.

    `float`, `int` and `bool` are arrays. `arrays` is a dict of named arrays, `plain` is JSON data,
    and `opaque` is an object that the suite only hands back to the adapter.
    """

    name: str
    kind: Kind
    shape: tuple[str, ...] = Field(
        default=(), description="Per axis: a number, a size's name, or their sum, as in N+1."
    )
    meaning: str
    wide: bool = Field(default=False, description="True if it stays float32 in a 16-bit run.")
    in_place: bool = Field(
        default=False,
        description="True for an argument that may be updated, and returned under its name.",
    )

    @property
    def is_offsets(self) -> bool:
        """Whether it holds the N+1 boundaries of sequences that lie end to end."""
        return self.kind == "int" and len(self.shape) == 1 and self.shape[0].endswith("+1")

    @property
    def type_text(self) -> str:
        kind = "float32" if self.wide else self.kind
        return f"{kind} [{','.join(self.shape)}]" if self.kind in ARRAY_KINDS else kind


class Signature(Frozen):
    """Arguments are positional. One result is returned bare, several as a tuple."""

    name: str
    summary: str
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]

    @property
    def call_text(self) -> str:
        results = ", ".join(value.name for value in self.outputs)
        if len(self.outputs) > 1:
            results = f"({results})"
        return f"{self.name}({', '.join(value.name for value in self.inputs)}) -> {results}"

    def manual(self, width: int) -> list[str]:
        """The summary, then each argument and result, as lines of at most `width`."""
        lines = textwrap.wrap(self.summary, width)
        for heading, values in (("Takes", self.inputs), ("Returns", self.outputs)):
            lines += ["", f"{heading}:"] if values else []
            for value in values:
                text = f"{value.name}: {value.type_text}. {value.meaning}"
                lines += textwrap.wrap(text, width, initial_indent="  ", subsequent_indent="      ")
        return lines


class Method(Signature):
    """A method of the object that an operation returns."""

    optional: bool = False


class Operation(Signature):
    """A key of an adapter's OPERATIONS."""

    methods: tuple[Method, ...] = ()
    part_of: tuple[str, ...] = Field(
        default=(), description="The larger operations whose equations contain this one."
    )


def _array(kind: Kind, name: str, shape: str, meaning: str, **flags: bool) -> Value:
    return Value(name=name, kind=kind, shape=tuple(shape.split()), meaning=meaning, **flags)


def floats(
    name: str, shape: str, meaning: str, *, wide: bool = False, in_place: bool = False
) -> Value:
    return _array("float", name, shape, meaning, wide=wide, in_place=in_place)


def ints(name: str, shape: str, meaning: str) -> Value:
    return _array("int", name, shape, meaning)


def bools(name: str, shape: str, meaning: str) -> Value:
    return _array("bool", name, shape, meaning)


def arrays(name: str, meaning: str) -> Value:
    return Value(name=name, kind="arrays", meaning=meaning)


def plain(name: str, meaning: str) -> Value:
    return Value(name=name, kind="plain", meaning=meaning)


def opaque(name: str, meaning: str) -> Value:
    return Value(name=name, kind="opaque", meaning=meaning)


def bind_sizes(value: Value, shape: Sequence[int], sizes: Mapping[str, int]) -> dict[str, int]:
    """Return `sizes` with the new names in `value.shape`; raise ValueError if `shape` misfits."""
    bound = dict(sizes)

    def fits(axis: str, size: int) -> bool:
        name, _, more = axis.partition("+")
        size -= int(more or 0)
        return size == (int(name) if name.isdigit() else bound.setdefault(name, size))

    if len(shape) != len(value.shape) or not all(map(fits, value.shape, shape)):
        wanted = [f"{axis}={sizes[axis]}" if axis in sizes else axis for axis in value.shape]
        problem = f"{value.name} has shape {list(shape)}, not [{', '.join(wanted)}]"
        swapped = [*shape[:-2], *shape[:-3:-1]] == [sizes.get(axis) for axis in value.shape]
        raise ValueError(f"{problem}: that is the transposed shape" if swapped else problem)
    return bound
