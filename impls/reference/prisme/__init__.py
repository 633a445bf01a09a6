"""PRISME v1 in eager PyTorch."""

from seqconform.impls.reference.prisme.model import PrismeLM, PrismeState

__all__ = ["PrismeLM", "PrismeState"]
