"""Named adapters built on top of `reference`: the wrong ones and the right ones."""

import functools
import importlib
import inspect
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from seqconform.spec.architecture import architectures

Operations: TypeAlias = Mapping[str, Callable[..., Any]]
Builder: TypeAlias = Callable[[], Operations]

DTYPES = ("float32", "tf32", "float16", "bfloat16")


@dataclass(frozen=True)
class Entry:
    """An adapter whose operations are built afresh each time it is loaded."""

    name: str
    description: str
    breaks: tuple[str, ...]  # the clauses that its author means it to fail
    build: Builder
    FRAMEWORK: str
    dtypes: tuple[str, ...] = DTYPES  # those at which a variant is right, or a mutant wrong
    deep: bool = False  # whether only the deep profile reaches a mutant's fault
    slow: bool = False  # whether the suite takes five seconds or more to reach it
    THREAD_SAFE: bool = False
    READINGS: Mapping[str, str] = field(default_factory=dict)
    SUPPORTS: Mapping[str, Mapping[str, Sequence[Any]]] = field(default_factory=dict)

    @property
    def spec(self) -> str:
        return self.name.partition("_")[0]

    @property
    def OPERATIONS(self) -> Operations:
        return self.build()


def entry(*breaks: str, framework: str = "torch", **fields: Any) -> Callable[[Builder], Entry]:
    """List a function in `<package>/<spec>/*.py` as `<package>:<spec>_<function's name>`.

    Its docstring says in one line how it differs, and it returns the operations that do. `fields`
    are those of `Entry`.
    """

    def describe(build: Builder) -> Entry:
        spec = build.__module__.split(".")[2]
        description = inspect.cleandoc(build.__doc__ or "").partition("\n")[0]
        return Entry(f"{spec}_{build.__name__}", description, breaks, build, framework, **fields)

    return describe


@functools.cache
def entries(package: str) -> dict[str, Entry]:
    path = importlib.import_module(package).__path__
    modules = [each.name for each in pkgutil.walk_packages(path, f"{package}.")]
    values = [value for name in modules for value in vars(importlib.import_module(name)).values()]
    found = [each for value in values for each in (value if isinstance(value, list) else [value])]
    return {each.name: each for each in found if isinstance(each, Entry)}


def look_up(package: str, name: str) -> Entry:
    """A package's `__getattr__`. It imports one architecture's folder only."""
    spec, _, rest = name.partition("_")
    found = entries(f"{package}.{spec}") if rest and spec in architectures() else {}
    if name not in found:
        raise AttributeError(name)
    return found[name]
