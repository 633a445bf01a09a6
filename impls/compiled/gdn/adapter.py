"""Offers the gated delta rule to the grader."""

from seqconform.impls.compiled.prizma.kernels import CompiledKernels
from seqconform.impls.reference.gdn.adapter import operations

OPERATIONS = operations(CompiledKernels())
