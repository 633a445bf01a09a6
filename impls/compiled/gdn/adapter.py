"""Offers the gated delta rule to the grader."""

from impls.compiled.prizma.kernels import CompiledKernels
from impls.reference.gdn.adapter import operations

OPERATIONS = operations(CompiledKernels())
