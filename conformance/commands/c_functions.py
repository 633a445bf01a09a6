"""Each contract as a C function to fill in, for templates/adapter.c.jinja."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from seqconform.conformance.core.specs import Specs
from seqconform.spec.operation import ARRAY_KINDS, Method, Operation, Signature, Value

_RESERVED = """
    alignas alignof asm auto bool break case char const constexpr continue default do double else
    enum extern false float for goto if inline int long nullptr register restrict return short
    signed sizeof static static_assert struct switch thread_local true typedef typeof union unsigned
    void volatile while int64_t size_t errno free linux unix stdin stdout stderr aligned_alloc
    quick_exit EOF INFINITY NAN NULL M_E M_PI F_OK R_OK W_OK X_OK
"""
_TYPES = {"float": "float", "int": "int64_t", "bool": "bool"}
_TO_READ = {
    "plain": "sc_int, sc_number, sc_text or sc_get",
    "config": 'sc_int(sc_get({}, "FIELD")), or sc_number, sc_text',
    "arrays": 'sc_floats(sc_get({}, "NAME"))',
}
_TO_SET = {
    "plain": 'sc_print({}, "JSON, as a printf format", ...)',
    "arrays": 'sc_new_floats(sc_entry({}, "NAME"), SC_SHAPE(...))',
    "opaque": "sc_set_object({}, pointer, free)",
}


@dataclass(frozen=True)
class Function:
    """`name` and `of` are C strings, as in an sc_function."""

    name: str
    of: str | None
    identifier: str
    optional: bool
    contract: list[str]
    declarations: list[str]


class _Scope:
    """Hands out distinct C identifiers."""

    def __init__(self) -> None:
        self.taken = set(_RESERVED.split())

    def add(self, wanted: str) -> str:
        name = re.sub(r"\W", "_", wanted, flags=re.ASCII)
        if not re.match(r"(?!sc_|SC_)[A-Za-z]", name):
            name = f"x_{name}"
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name


def functions(specs: Specs, operations: Sequence[Operation]) -> Iterator[Function]:
    scope = _Scope()
    for operation in operations:
        for each in (operation, *operation.methods):
            method = isinstance(each, Method)
            yield Function(
                name=_string(each.name),
                of=_string(operation.name) if method else None,
                identifier=scope.add(f"{operation.name}_{each.name}" if method else each.name),
                optional=isinstance(each, Method) and each.optional,
                contract=[_comment(line) for line in each.manual(96)],
                declarations=list(_declarations(specs, each, operation)),
            )


def _string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("?", r"\?")


def _comment(text: str) -> str:
    """With a space inside whatever would end a comment, nest one, or be a trigraph."""
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", text)


def _axes(value: Value) -> list[tuple[str, str]]:
    """Each axis as a name or a number, and what is added to it: N+1 is ("N", "1")."""
    return [axis.partition("+")[::2] for axis in value.shape]


def _declarations(specs: Specs, signature: Signature, operation: Operation) -> Iterator[str]:
    scope = _Scope()
    sources = [(value, f"sc_arg({at})") for at, value in enumerate(signature.inputs)]
    inputs = [(value, source, scope.add(value.name)) for value, source in sources]
    if signature is not operation:
        yield f"void *{scope.add('model')} = sc_model();"
        inputs[:0] = [
            (value, f"sc_model_arg({at})", scope.add(value.name))
            for at, value in enumerate(operation.inputs)
            if value.kind in ("plain", "arrays")
        ]
    given = {value.name for value, _, _ in inputs}
    outputs = [
        (value, scope.add(f"{value.name}_out" if value.name in given else value.name))
        for value in signature.outputs
    ]

    sizes: dict[str, str] = {}
    for value, source in sources:
        for at, (axis, more) in enumerate(_axes(value)):
            if not axis.isdigit() and axis not in sizes:
                sizes[axis] = scope.add(axis)
                less = f" - {more}" if more else ""
                yield f"const int64_t {sizes[axis]} = sc_size({source}, {at}){less};"

    config = None
    for value, source, name in inputs:
        if value.kind in ARRAY_KINDS:
            yield f"const {_TYPES[value.kind]} *{name} = sc_{value.kind}s({source});"
        elif value.kind == "opaque":
            yield f"void *{name} = sc_object({source});"
        else:
            is_config = (value.name, value.kind) == ("config", "plain")
            config = name if is_config else config
            hint = _TO_READ["config" if is_config else value.kind].format(name)
            comment = "" if "model" in source else f" /* {hint} */"
            yield f"const sc_value *{name} = {source};{comment}"

    schema = specs.of(operation.name).config
    fields = schema.model_fields if schema and config else {}
    for axis in (axis for value in signature.outputs for axis, _ in _axes(value)):
        if not axis.isdigit() and axis not in sizes:
            sizes[axis] = scope.add(axis)
            if axis in fields and fields[axis].annotation is int:
                yield f"const int64_t {sizes[axis]} = sc_int(sc_get({config}, {_string(axis)}));"
            else:
                yield f"const int64_t {sizes[axis]} = 0; /* Set this: no input has that axis. */"

    for at, (value, name) in enumerate(outputs):
        result = f"sc_result({at})"
        if value.kind in ARRAY_KINDS:
            axes = [
                sizes.get(axis, axis) + (f" + {more}" if more else "")
                for axis, more in _axes(value)
            ]
            shape = f"SC_SHAPE({', '.join(axes)})" if axes else "0, NULL"
            yield f"{_TYPES[value.kind]} *{name} = sc_new_{value.kind}s({result}, {shape});"
        else:
            yield f"sc_value *{name} = {result}; /* {_TO_SET[value.kind].format(name)} */"
