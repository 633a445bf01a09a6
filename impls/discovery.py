"""Joins the adapters of a package's architectures into one."""

import importlib
from collections.abc import Callable
from importlib.resources import files
from typing import Any


def collect_operations(package: str) -> dict[str, Callable[..., Any]]:
    """Merge OPERATIONS from `<package>.<architecture>.adapter`, for every architecture."""
    operations: dict[str, Callable[..., Any]] = {}
    for folder in sorted(files(package).iterdir(), key=lambda entry: entry.name):
        if (folder / "adapter.py").is_file():
            operations |= importlib.import_module(f"{package}.{folder.name}.adapter").OPERATIONS
    return operations
