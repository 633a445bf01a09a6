"""The faults that any kernel or model can have, for each part of an architecture."""

import functools
from typing import Any

import torch

from evidence.catalog import Entry
from evidence.mutants.serving.kernels import served_kernels
from evidence.mutants.serving.models import served_models
from evidence.mutants.tools import Call, as_contiguous, wrap
from evidence.mutants.training.kernels import in_every_kernel
from evidence.mutants.training.models import in_the_model
from seqconform.spec.architecture import architectures

_GRID_ROWS = 64


def _ignoring_strides(c: Call) -> Any:
    """Its arrays are read as if they were contiguous."""
    return c.run(**{name: as_contiguous(x) for name, x in c.arguments.items()})


def _with_a_short_grid(c: Call) -> Any:
    """Its grid has 64 rows, and the first result of any further row stays zero."""
    results = c.run()
    found = list(results) if isinstance(results, tuple) else [results]
    at = int(c.operation.outputs[0].shape[0] == "T")  # packed reads have tokens, not rows
    found[at] = torch.cat([found[at][:_GRID_ROWS], 0 * found[at][_GRID_ROWS:]])
    return tuple(found) if len(found) > 1 else found[0]


def in_every_part(spec: str) -> list[Entry]:
    faults = {"views": _ignoring_strides, "sizes": _with_a_short_grid}
    found = []
    for clause in architectures()[spec].clauses:
        _, part, kind = clause.id.split(".")
        operation = architectures()[spec].operation(clause.operations[0])
        if (fault := faults.get(kind)) and not operation.methods:
            name = f"{spec}_{part.replace('-', '_')}{fault.__name__}"
            build = functools.partial(wrap, operation, fault)
            found.append(Entry(name, fault.__doc__ or "", (clause.id,), build, "torch"))
    served = [*served_kernels(spec), *served_models(spec)]
    return [*found, *in_every_kernel(spec), *in_the_model(spec), *served]
