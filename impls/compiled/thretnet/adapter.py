"""Offers every ThRetNet operation to the grader."""

from seqconform.impls.compiled.thretnet.model import CompiledThRetNetLM
from seqconform.impls.reference.thretnet.adapter import operations

OPERATIONS = operations(CompiledThRetNetLM)
