"""docs/reference/weights.md: each config's fields, and the docstring of its `weight_layout`."""

import inspect
import json
from collections.abc import Iterator
from typing import Any

from seqconform.conformance.report.markdown import table
from seqconform.spec.architecture import Spec

INTRODUCTION = """\
These are the `config` and the `weights` that a [model](../guides/model.md) is built from.

- Arrays are row-major, and indices start at 0. `{a,b}` in a name stands for each of `a` and `b`.
  Sizes and conditions are Python expressions of the config's fields; `//` rounds down.
- A matrix W is stored as [outputs, inputs], so a row vector x becomes `x Wᵀ`, which the equations
  write as `W x`. The tensor of the same name that ends in `.bias` is added, if there is one.
  Each section lists the exceptions.
- A `parameter` trains, and `trainable()` lists it whether or not the config uses it. A `buffer`
  holds fixed floats, and `indices` fixed integers. A tied tensor is a second name for a parameter.
  A model is given both, a checkpoint or `init` may hold either, and `trainable()` lists only the
  parameter's own."""

_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "multipleOf": "a multiple of"}


def _code(value: object) -> str:
    return f"`{json.dumps(value)}`"


def _field(name: str, schema: dict[str, Any]) -> list[str]:
    kinds = schema.get("anyOf", [schema])
    values = [
        *(_code(choice) for kind in kinds for choice in kind.get("enum", ())),
        *(f"{sign} {kind[key]}" for kind in kinds for key, sign in _BOUNDS.items() if key in kind),
    ]
    types = " or ".join(kind["type"] for kind in kinds)
    return [f"`{name}`", types, _code(schema["default"]), ", ".join(values), schema["description"]]


def section(architecture: Spec) -> Iterator[str]:
    if architecture.config is None:
        return
    fields = architecture.config.model_json_schema()["properties"]
    rows = [_field(name, schema) for name, schema in fields.items()]
    yield table(("Field", "Type", "Default", "Range", "Meaning"), rows)
    yield inspect.getdoc(architecture.weight_layout) or ""
