"""Specs from outside: those installed under an entry point, and those given as a folder."""

import contextlib
import functools
import importlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType

from seqconform.conformance.checks.check import collect
from seqconform.conformance.core.errors import CannotGrade
from seqconform.conformance.core.unknown import broken_specs, no_such_spec
from seqconform.spec.architecture import BUILT_IN_SPECS, Spec, architectures, register

_GROUP = "seqconform.specs"
OUR_FOLDERS = [Path(__file__).parents[2] / name for name in ("spec", "conformance")]

sources: dict[str, list[Path]] = {}
"""The Python files of each plug-in that has loaded."""


@functools.cache
def load_installed() -> None:
    """One that is broken goes into `broken_specs`, and the others are usable."""
    architectures()
    origins: dict[str, str] = {}
    for entry in sorted(entry_points(group=_GROUP), key=lambda each: (each.name, each.value)):
        origin = f"the spec {entry.name} of {entry.dist.name if entry.dist else entry.value}"
        try:
            if entry.name in origins:
                raise CannotGrade(f"cannot load {origin}: {origins[entry.name]} has that name")
            _adopt(origin, functools.partial(importlib.import_module, entry.module), entry.name)
            origins[entry.name] = origin
        except CannotGrade as error:
            broken_specs[entry.name] = str(error)


def by_name(name: str) -> Spec:
    if name not in architectures():
        raise CannotGrade(no_such_spec(name))
    return architectures()[name]


def is_path(given: str) -> bool:
    """An installed spec's name wins over a folder that is called the same, unlike `./NAME`."""
    installed = given in BUILT_IN_SPECS or given in entry_points(group=_GROUP).names
    return not installed and ("/" in given or os.path.lexists(given))


def find(given: str) -> Spec:
    """The spec of this name, or the one in this folder or file."""
    return load_folder(Path(given)) if is_path(given) else by_name(given)


def find_all(given: Iterable[str] | None) -> tuple[str, ...]:
    """Load whatever `--spec` gave, and return the specs' names."""
    return tuple(find(each).name for each in given or ())


def load_folder(path: Path) -> Spec:
    """It takes the place of an installed plug-in of the same name, which is often an older copy."""
    file = (path / "__init__.py" if path.is_dir() else path).absolute()
    if not file.is_file() or file.suffix != ".py":
        raise CannotGrade(f"{path} is not a spec: give a folder with an __init__.py, or a .py file")
    name = path.resolve().stem

    def run() -> ModuleType:
        found = importlib.util.spec_from_file_location(name, file)
        assert found is not None and found.loader is not None
        module = sys.modules[name] = importlib.util.module_from_spec(found)
        found.loader.exec_module(module)
        return module

    with _borrowing(name):
        return _adopt(f"the spec in {path}", run)


@contextlib.contextmanager
def _borrowing(package: str) -> Iterator[None]:
    """A folder imports itself by its own name, which may also be that of the code being graded."""

    def take() -> dict[str, ModuleType]:
        names = [name for name in sys.modules if name.partition(".")[0] == package]
        return {name: sys.modules.pop(name) for name in names}

    owners = take()
    try:
        yield
    finally:
        take()
        sys.modules.update(owners)


def _adopt(origin: str, load: Callable[[], ModuleType], name: str | None = None) -> Spec:
    try:
        home = load()
        specs = {id(each): each for each in vars(home).values() if isinstance(each, Spec)}
        if len(specs) != 1:
            raise ValueError(f"it must define one seqconform.Spec, but defines {len(specs)}")
        (spec,) = specs.values()
        if spec.name in BUILT_IN_SPECS:
            raise ValueError(f"{spec.name} is the name of a built-in spec")
        if name not in (None, spec.name):
            raise ValueError(f"its entry point must have the spec's own name, {spec.name}")
        collect(spec, home)
    except (Exception, SystemExit) as error:
        raise CannotGrade(f"cannot load {origin}: {describe(error)}") from None
    register(spec)
    file = Path(home.__file__ or "")
    sources[spec.name] = sorted(file.parent.rglob("*.py")) if hasattr(home, "__path__") else [file]
    return spec


def describe(error: BaseException) -> str:
    """An error in a spec's code, with the last line that led to it and is not a library's."""
    libraries = ("importlib", "pydantic", "hypothesis", "numpy")
    own = [
        f" ({frame.f_code.co_filename}, line {line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] not in libraries
        if Path(frame.f_code.co_filename).is_file()
        if not any(map(Path(frame.f_code.co_filename).is_relative_to, OUR_FOLDERS))
    ]
    return f"{type(error).__name__}: {error}{''.join(own[-1:])}"
