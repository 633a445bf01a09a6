"""Reads what an adapter declares, as plain data."""

from __future__ import annotations

import difflib
import importlib.metadata
import platform
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from .frameworks import FRAMEWORKS, UnusableAdapter

_FLAGS = {"GRADIENTS": True, "VIEWS": True, "LOADS_WEIGHTS": True, "THREAD_SAFE": False}  # defaults
_TABLES = ("OPERATIONS", "SUPPORTS", "COMPILES_FOR", "BACKWARD", "READINGS", "UNSUPPORTED")
_ALIKE = 0.85  # of two names, by difflib's ratio


def describe(adapter: Any) -> dict[str, Any]:
    framework = getattr(adapter, "FRAMEWORK", None)
    if framework not in tuple(FRAMEWORKS):
        raise UnusableAdapter(f'FRAMEWORK must be "torch", "numpy" or "jax", but is {framework!r}')
    operations = getattr(adapter, "OPERATIONS", None)
    if not isinstance(operations, Mapping) or not operations:
        raise UnusableAdapter("OPERATIONS must be a dict with at least one operation's function")
    for name, function in operations.items():
        if not callable(function):
            raise UnusableAdapter(f"OPERATIONS[{name!r}] is not callable")
    _refuse_misspelt_declarations(adapter)

    versions = {"python": platform.python_version(), "numpy": np.__version__}
    for package in getattr(adapter, "PACKAGES", ()):
        versions[package] = importlib.metadata.version(package)
    for name, version in getattr(adapter, "VERSIONS", {}).items():
        versions[str(name)] = str(version)
    return {
        "framework": framework,
        "operations": [str(name) for name in operations],
        "loads_weights": flag(adapter, "LOADS_WEIGHTS"),
        "readings": _texts(adapter, "READINGS", '{"READING": "CHOICE"}'),
        "unsupported": _texts(adapter, "UNSUPPORTED", '{"CLAUSE": "REASON"}'),
        "supports": _supports(getattr(adapter, "SUPPORTS", {})),
        "compiles_for": _compiles_for(getattr(adapter, "COMPILES_FOR", {})),
        "versions": versions,
    }


def flag(adapter: Any, name: str) -> bool:
    value = getattr(adapter, name, _FLAGS[name])
    if not isinstance(value, (bool, np.bool_)) and value not in (0, 1):
        raise UnusableAdapter(f"{name} must be True or False, but is {value!r:.60}")
    return bool(value)


def _texts(adapter: Any, name: str, example: str) -> dict[str, str]:
    table = getattr(adapter, name, {})
    words = [*table, *table.values()] if isinstance(table, Mapping) else [None]
    if not all(isinstance(word, str) for word in words):
        raise UnusableAdapter(f"{name} must be a dict of strings, like {example}")
    return dict(table)


def look_alike(name: str, wanted: Collection[str]) -> str | None:
    """The one of `wanted` that a public name differs from only by its case, or by a typo."""
    if name.startswith("_") or name in wanted:
        return None
    by_lower = {each.lower(): each for each in wanted}
    close = difflib.get_close_matches(name.lower(), by_lower, n=1, cutoff=_ALIKE)
    return by_lower[close[0]] if close else None


def differ_by_a_key(name: str, other: str) -> bool:
    """A model has many methods of its own: `forward_traced` is no typo of `forward_packed`."""
    ours, theirs = Counter(name.lower()), Counter(other.lower())
    surplus = (sum(each.values()) for each in (ours - theirs, theirs - ours))
    return name[0] == other[0].lower() and max(surplus) <= 1


def _refuse_misspelt_declarations(adapter: Any) -> None:
    """A name is taken for one if it is spelt nearly so, and holds that kind of value."""
    for name in dir(adapter):
        meant = look_alike(name, (*_FLAGS, *_TABLES))
        value = getattr(adapter, name, None) if meant else None
        if meant in _FLAGS:
            misspelt = isinstance(value, bool) and value != getattr(adapter, meant, _FLAGS[meant])
        else:
            keys = value if isinstance(value, Mapping) else ()
            declared = getattr(adapter, meant or "", None) or ()
            misspelt = any("." in str(key) and key not in declared for key in keys)
        if misspelt:
            raise UnusableAdapter(f"{name} is no declaration (did you mean {meant}?)")


def backward_functions(adapter: Any) -> Mapping[str, Any]:
    table = getattr(adapter, "BACKWARD", {})
    if not isinstance(table, Mapping) or not all(map(callable, table.values())):
        raise UnusableAdapter('BACKWARD must be a dict of functions, like {"OPERATION": backward}')
    known = [f"{name}.forward" if name.endswith(".model") else name for name in adapter.OPERATIONS]
    for name in table.keys() - set(known):
        raise UnusableAdapter(f"BACKWARD names {name!r}, but its keys can be {', '.join(known)}")
    return table


def _compiles_for(declared: Any) -> dict[str, list[str]]:
    lists = declared.values() if isinstance(declared, Mapping) else [None]
    if not all(isinstance(names, (list, tuple)) for names in lists):
        raise UnusableAdapter('COMPILES_FOR must be a dict like {"OPERATION": ["K", "V"]}')
    return {str(operation): list(map(str, names)) for operation, names in declared.items()}


def _supports(declared: Any) -> dict[str, dict[str, Any]]:
    """As plain data. The grader, which has the contracts, checks the names and the values."""
    tables = declared.values() if isinstance(declared, Mapping) else [None]
    if not all(isinstance(table, Mapping) for table in tables):
        raise UnusableAdapter('SUPPORTS must be a dict like {"OPERATION": {"K": [64, 128]}}')
    return {
        str(operation): {
            str(name): _values(f"SUPPORTS[{operation!r}][{name!r}]", values)
            for name, values in table.items()
        }
        for operation, table in declared.items()
    }


def _values(where: str, values: Any) -> Any:
    if isinstance(values, str):  # another axis, which this one equals
        return values
    if not isinstance(values, (list, tuple, set, frozenset, range)) or not values:
        raise UnusableAdapter(f"{where} must be a list or a range of values, but is {values!r:.60}")
    if isinstance(values, range):
        rising = values if values.step > 0 else values[::-1]
        return {"start": rising.start, "stop": rising.stop, "step": rising.step}
    for value in values:
        if not isinstance(value, (int, float, str, type(None), np.integer)):
            raise UnusableAdapter(f"{where} holds {value!r:.60}, which is not a number or a name")
    return [value.item() if isinstance(value, np.generic) else value for value in values]
