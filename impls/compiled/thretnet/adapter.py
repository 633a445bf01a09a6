"""Offers every ThRetNet operation to the grader."""

from impls.compiled.thretnet.model import CompiledThRetNetLM
from impls.reference.thretnet.adapter import operations

OPERATIONS = operations(CompiledThRetNetLM)
