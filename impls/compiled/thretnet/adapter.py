"""Offers every ThRetNet operation to the grader."""

from impls.compiled.thretnet.model import ThRetNetLM
from impls.reference.thretnet.adapter import operations

OPERATIONS = operations(ThRetNetLM)
