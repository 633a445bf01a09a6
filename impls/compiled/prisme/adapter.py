"""Offers every PRISME operation to the grader."""

from seqconform.impls.compiled.prisme.model import CompiledPrismeLM
from seqconform.impls.reference.prisme.adapter import operations

OPERATIONS = operations(CompiledPrismeLM)
