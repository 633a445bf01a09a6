"""PRISME v1 in eager PyTorch."""

from seqconform.impls.reference.prisme.model import PrismeLM, PrismeState
from seqconform.spec.prisme.config import PRESETS, PrismeConfig

__all__ = ["PRESETS", "PrismeConfig", "PrismeLM", "PrismeState"]
