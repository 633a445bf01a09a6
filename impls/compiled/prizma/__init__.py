"""Prizma-Seq on native kernels, with the reference's parameters, states and checkpoints."""

from impls.compiled.prizma.kernels import CompiledKernels
from impls.compiled.prizma.model import CompiledPrizmaLM

__all__ = ["CompiledKernels", "CompiledPrizmaLM"]
