"""Finds an adapter and imports it."""

from __future__ import annotations

import importlib
import importlib.metadata
import importlib.util
import inspect
import sys
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from .frameworks import UnusableAdapter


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


def configured(adapter: Any, run: Mapping[str, Any]) -> Any:
    """What its `adapter_for` returns, if it has one. That gets the options which it names.

    Declarations beside that function are added to those that it returns.
    """
    make = getattr(adapter, "adapter_for", None)
    parameters = dict(inspect.signature(make).parameters) if make else {}
    if (run.get("model") or run.get("trust_remote_code")) and "model" not in parameters:
        raise UnusableAdapter(
            "it takes no --model. That is for transformers, mlx-lm, or an adapter with a function "
            "adapter_for(model)"
        )
    if make is None:
        return adapter
    takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    try:
        made = make(**{name: each for name, each in run.items() if takes_all or name in parameters})
    except SystemExit as refusal:
        raise UnusableAdapter(str(refusal)) from None
    merged = {name: getattr(made, name) for name in dir(made) if name.isupper()}
    for name in filter(str.isupper, dir(adapter)):
        value, inner = getattr(adapter, name), merged.get(name)
        tables = isinstance(value, Mapping) and isinstance(inner, Mapping)
        merged[name] = {**value, **merged[name]} if tables else merged.get(name, value)
    return SimpleNamespace(**merged)


def _import_module(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            raise UnusableAdapter(
                f"there is no module {name!r}; give reference, compiled, transformers, mlx-lm, a "
                "module or a .py file"
            ) from None
        if name.startswith("seqconform.impls.third_party."):
            raise UnusableAdapter(
                f"the package {str(error.name).partition('.')[0]} is not installed; "
                "seqconform's extra `third-party` has the libraries that it can grade"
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
