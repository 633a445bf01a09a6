"""Prizma-Seq on native kernels, with the reference's parameters, states and checkpoints."""

from seqconform.impls.compiled.prizma.kernels import CompiledKernels
from seqconform.impls.compiled.prizma.model import CompiledPrizmaLM
from seqconform.spec.prizma.config import PrizmaConfig

__all__ = ["CompiledKernels", "CompiledPrizmaLM", "PrizmaConfig"]
