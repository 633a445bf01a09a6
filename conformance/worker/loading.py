"""Finds an adapter and imports it."""

from __future__ import annotations

import importlib
import importlib.metadata
import importlib.util
import sys
from pathlib import Path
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
