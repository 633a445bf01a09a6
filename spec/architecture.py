"""An architecture's whole contract, and the list of those installed."""

import functools
import importlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from spec.clause import Clause, Erratum, Reading
from spec.operation import Operation
from spec.statement import Statement
from spec.tensor import Array, TensorSpec


@dataclass(frozen=True)
class Architecture:
    name: str
    title: str
    config: type[BaseModel]
    weight_layout: Callable[[Any], dict[str, TensorSpec]]  # takes an instance of `config`
    operations: tuple[Operation, ...]
    clauses: tuple[Clause, ...]
    readings: tuple[Reading, ...]
    errata: tuple[Erratum, ...]
    statements: tuple[Statement, ...]
    # Why the equations give no logits for a config and a row of valid ids, or "" if they do.
    scoring_problem: Callable[[Any, Array], str] = lambda config, row: ""


@functools.cache
def architectures() -> dict[str, Architecture]:
    """Each folder of `spec` whose `contract` module defines ARCHITECTURE, by name."""
    names = sorted(path.parent.name for path in Path(__file__).parent.glob("*/contract.py"))
    return {name: importlib.import_module(f"spec.{name}.contract").ARCHITECTURE for name in names}


@functools.cache
def all_clauses() -> dict[str, Clause]:
    return {clause.id: clause for each in architectures().values() for clause in each.clauses}


@functools.cache
def all_readings() -> dict[str, Reading]:
    return {reading.id: reading for each in architectures().values() for reading in each.readings}


@functools.cache
def all_operations() -> dict[str, Operation]:
    return {op.name: op for each in architectures().values() for op in each.operations}
