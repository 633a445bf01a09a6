"""Finds an adapter, imports it and reads what it declares."""

from __future__ import annotations

import importlib
import importlib.metadata
import importlib.util
import platform
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .frameworks import FRAMEWORKS, UnusableAdapter


def import_adapter(target: str, directory: str | None) -> tuple[Any, str]:
    """Import `module`, `file.py` or either with `:attribute`, as seen from `directory`.

    Also name its top-level package.
    """
    location, colon, attribute = target.rpartition(":")
    if not colon or not attribute.replace("-", "_").isidentifier():
        location, attribute = target, ""
    if directory is not None:
        sys.path.insert(0, directory)
    if location.endswith(".py") or "/" in location:
        module = _import_file(Path(directory or "", location), location)
    else:
        module = _import_module(location)
    if attribute and not hasattr(module, attribute):
        raise UnusableAdapter(f"{location} has no attribute {attribute!r}")
    return getattr(module, attribute) if attribute else module, module.__name__.partition(".")[0]


def _import_module(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            raise UnusableAdapter(
                f"there is no module {name!r}; give reference, compiled, a module or a .py file"
            ) from None
        raise


def _import_file(path: Path, given: str) -> Any:
    if not path.is_file():
        raise UnusableAdapter(f"there is no file {given}")
    # Not the file's own name: `fla.py` must still be able to import the library `fla`.
    spec = importlib.util.spec_from_file_location("_seqconform_adapter", path)
    if spec is None or spec.loader is None:
        raise UnusableAdapter(f"{given} is not a Python file")
    sys.path.insert(0, str(path.parent))
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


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
    readings = getattr(adapter, "READINGS", {})
    words = [*readings, *readings.values()] if isinstance(readings, Mapping) else [None]
    if not all(isinstance(word, str) for word in words):
        raise UnusableAdapter('READINGS must be a dict of strings, like {"READING": "CHOICE"}')

    versions = {"python": platform.python_version(), "numpy": np.__version__}
    for package in getattr(adapter, "PACKAGES", ()):
        versions[package] = importlib.metadata.version(package)
    for name, version in getattr(adapter, "VERSIONS", {}).items():
        versions[str(name)] = str(version)
    return {
        "framework": framework,
        "operations": [str(name) for name in operations],
        "loads_weights": bool(getattr(adapter, "LOADS_WEIGHTS", True)),
        "readings": dict(readings),
        "supports": _supports(getattr(adapter, "SUPPORTS", {})),
        "versions": versions,
    }


def backward_functions(adapter: Any) -> Mapping[str, Any]:
    table = getattr(adapter, "BACKWARD", {})
    if not isinstance(table, Mapping) or not all(map(callable, table.values())):
        raise UnusableAdapter('BACKWARD must be a dict of functions, like {"OPERATION": backward}')
    known = [name + ".forward" * name.endswith(".model") for name in adapter.OPERATIONS]
    for name in table.keys() - set(known):
        raise UnusableAdapter(f"BACKWARD names {name!r}, but its keys can be {', '.join(known)}")
    return table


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
