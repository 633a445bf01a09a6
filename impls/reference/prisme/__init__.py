"""PRISME v1 in eager PyTorch."""

from impls.reference.prisme.model import PrismeLM, PrismeState
from spec.prisme.config import PRESETS, PrismeConfig

__all__ = ["PRESETS", "PrismeConfig", "PrismeLM", "PrismeState"]
