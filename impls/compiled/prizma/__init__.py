"""Prizma-Seq on native kernels, with the reference's parameters, states and checkpoints."""

from impls.compiled.prizma.kernels import CompiledKernels
from impls.compiled.prizma.model import CompiledPrizmaLM
from spec.prizma.config import PrizmaConfig

__all__ = ["CompiledKernels", "CompiledPrizmaLM", "PrizmaConfig"]
