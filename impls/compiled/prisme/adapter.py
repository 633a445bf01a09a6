"""Offers every PRISME operation to the grader."""

from impls.compiled.prisme.model import CompiledPrismeLM
from impls.reference.prisme.adapter import operations

OPERATIONS = operations(CompiledPrismeLM)
