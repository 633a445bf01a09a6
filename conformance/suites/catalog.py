"""All the suites of a run: the built-in ones, installed plug-ins, and folders given as --spec."""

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

from seqconform.conformance.core.errors import CannotGrade
from seqconform.conformance.core.specs import Specs
from seqconform.conformance.suites.suite import Suite, built_in_suite, collect
from seqconform.spec.architecture import BUILT_IN_SPECS, Spec

_GROUP = "seqconform.specs"
OUR_FOLDERS = [Path(__file__).parents[2] / name for name in ("spec", "conformance")]


class Catalog(Specs):
    """`given` holds names of specs, and paths of their folders or files.

    An installed plug-in that does not load is listed in `broken`, and the others are usable. A
    folder takes the place of an installed plug-in of the same name, which is often an older copy.
    """

    def __init__(self, given: Iterable[str] | None = None, directory: str = "") -> None:
        super().__init__()
        self._plugins: dict[str, Suite] = {}
        self._load_installed()
        self.named: list[str] = []  # the names of the specs that were given
        self.folders: dict[str, str] = {}  # the path of each that was given as one
        for each in given or ():
            # An installed spec's name wins over a folder that is called the same, unlike ./NAME.
            installed = each in self.by_name or each in self.broken
            if not installed and ("/" in each or os.path.lexists(Path(directory, each))):
                self.named.append(self._load_folder(Path(directory, each)))
                self.folders[self.named[-1]] = each
            else:
                self.named.append(self.called(each).name)

    def suite(self, name: str) -> Suite:
        """That of a spec, a clause or an operation. Built-in checks are imported when needed."""
        spec = self.of(name).name
        return self._plugins.get(spec) or built_in_suite(spec)

    def _load_installed(self) -> None:
        origins: dict[str, str] = {}
        for entry in sorted(entry_points(group=_GROUP), key=lambda each: (each.name, each.value)):
            origin = f"the spec {entry.name} of {entry.dist.name if entry.dist else entry.value}"
            try:
                if entry.name in origins:
                    raise CannotGrade(f"cannot load {origin}: {origins[entry.name]} has that name")
                load = functools.partial(importlib.import_module, entry.module)
                origins[self._adopt(origin, load, entry.name)] = origin
            except CannotGrade as error:
                self.broken[entry.name] = str(error)

    def _load_folder(self, path: Path) -> str:
        file = (path / "__init__.py" if path.is_dir() else path).absolute()
        if not file.is_file() or file.suffix != ".py":
            raise CannotGrade(
                f"{path} is not a spec: give a folder with an __init__.py, or a .py file"
            )
        package = path.resolve().stem

        def run() -> ModuleType:
            found = importlib.util.spec_from_file_location(package, file)
            assert found is not None and found.loader is not None
            module = sys.modules[package] = importlib.util.module_from_spec(found)
            found.loader.exec_module(module)
            return module

        with _borrowing(package):
            return self._adopt(f"the spec in {path}", run)

    def _adopt(self, origin: str, load: Callable[[], ModuleType], name: str | None = None) -> str:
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
            self._plugins[spec.name] = collect(spec, home)
        except (Exception, SystemExit) as error:
            raise CannotGrade(f"cannot load {origin}: {describe(error)}") from None
        self.add(spec)
        return spec.name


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
