"""A spec together with its checks."""

import functools
import importlib
import pkgutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from seqconform.conformance.checks.check import Check, Checks
from seqconform.conformance.common.model_equations import ModelEquations
from seqconform.conformance.common.part import Part
from seqconform.conformance.core.errors import suggestion
from seqconform.conformance.search.diagnosis import Ablations
from seqconform.conformance.uses.subject import Subject
from seqconform.conformance.uses.table import CHECKS
from seqconform.spec.architecture import Spec, architectures


@dataclass(frozen=True)
class Suite:
    spec: Spec
    checks: Mapping[str, Check]  # by clause
    equations: Mapping[str, Part | ModelEquations]  # by operation, for vectors and saved cases
    ablations: Ablations | None
    files: Sequence[Path]  # its source


def collect(spec: Spec, home: ModuleType, *others: str) -> Suite:
    """From what `home`, its `test_*` modules and its modules called `others` bind to a name.

    That is how a plug-in hands its checks over. Raise ValueError unless each clause has just one.
    The checks of the ways of use are added here.
    """
    inside = [each.name for each in pkgutil.iter_modules(getattr(home, "__path__", []))]
    names = [f"{home.__name__}.{n}" for n in inside if n.startswith("test_") or n in others]
    modules = [home, *map(importlib.import_module, names)]
    bound = [value for module in modules for value in vars(module).values()]
    bound += [each for value in bound if isinstance(value, dict) for each in value.values()]

    clauses = [clause.id for clause in spec.clauses if clause.id not in spec.generic]
    checks: dict[str, Check] = {}
    for each in (each for value in bound if isinstance(value, Checks) for each in value):
        if each.clause in clauses:
            if checks.setdefault(each.clause, each) is not each:
                raise ValueError(f"{each.clause} has two checks")
        elif not each.spare:
            hint = suggestion(each.clause, clauses)
            raise ValueError(f"there is a check of {each.clause}, but no such clause{hint}")
    if unchecked := [clause for clause in clauses if clause not in checks]:
        raise ValueError(f"there is no check of {', '.join(unchecked)}")

    equations: dict[str, Part | ModelEquations] = {}
    for value in bound:
        if isinstance(value, Part):
            equations.setdefault(value.operation.name, value)
        elif isinstance(value, ModelEquations):
            equations.setdefault(f"{spec.name}.model", value)
    for clause, way, base in spec.generic.values():
        operation = spec.operation(clause.operations[0])
        subject = Subject(clause.id, operation, checks[base], equations.get(operation.name))
        checks[clause.id] = CHECKS[way](subject)
    ablations = next((value for value in bound if isinstance(value, Ablations)), None)
    file = Path(home.__file__ or "")
    files = sorted(file.parent.rglob("*.py")) if hasattr(home, "__path__") else [file]
    return Suite(spec, checks, equations, ablations, files)


@functools.cache
def built_in_suite(name: str) -> Suite:
    home = importlib.import_module(f"seqconform.conformance.{name}")
    return collect(architectures()[name], home, "ablations")
