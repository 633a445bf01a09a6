"""The check of each of `spec.ways_of_use.WAYS_OF_USE`."""

from collections.abc import Callable

from seqconform.conformance.checks.check import Check
from seqconform.conformance.uses.subject import Subject
from seqconform.spec.ways_of_use import WayOfUse

CHECKS: dict[WayOfUse, Callable[[Subject], Check]] = {}
