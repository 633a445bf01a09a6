"""Prizma-Seq in eager PyTorch."""

from seqconform.impls.reference.prizma.block import BlockState, PrizmaBlock
from seqconform.impls.reference.prizma.kernels import Kernels
from seqconform.impls.reference.prizma.model import PrizmaLM, PrizmaState

__all__ = ["BlockState", "Kernels", "PrizmaBlock", "PrizmaLM", "PrizmaState"]
