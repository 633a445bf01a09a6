"""Offers the gated delta rule to the grader."""

from collections.abc import Callable
from typing import Any

from seqconform.impls.reference.gdn.scan import GatedDelta
from seqconform.impls.reference.prizma.kernels import Kernels

__all__ = ["OPERATIONS", "operations"]


def operations(kernels: Kernels) -> dict[str, Callable[..., Any]]:
    rule = GatedDelta(kernels.delta_scan)
    return {"gdn.scan": rule.scan, "gdn.packed_scan": rule.packed_scan}


OPERATIONS = operations(Kernels())
