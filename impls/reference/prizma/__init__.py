"""Prizma-Seq in eager PyTorch."""

from seqconform.impls.reference.prizma.block import BlockState, PrizmaBlock
from seqconform.impls.reference.prizma.kernels import Kernels
from seqconform.impls.reference.prizma.model import PrizmaLM, PrizmaState
from seqconform.spec.prizma.config import PrizmaConfig

__all__ = ["BlockState", "Kernels", "PrizmaBlock", "PrizmaConfig", "PrizmaLM", "PrizmaState"]
