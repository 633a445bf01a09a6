"""The public API."""

from spec.operation import Operation, Value, floats, ints
from spec.section import Section, presuming

__all__ = ["Operation", "Section", "Value", "floats", "ints", "presuming"]
