"""PRISME v1 in fused C++ kernels, with the reference's parameter names."""

from seqconform.impls.compiled.prisme.model import CompiledPrismeLM
from seqconform.spec.prisme.config import PRESETS, PrismeConfig

__all__ = ["PRESETS", "CompiledPrismeLM", "PrismeConfig"]
