"""Prizma-Seq in eager PyTorch."""

from impls.reference.prizma.block import BlockState, PrizmaBlock
from impls.reference.prizma.kernels import Kernels
from impls.reference.prizma.model import PrizmaLM, PrizmaState
from spec.prizma.config import PrizmaConfig

__all__ = ["BlockState", "Kernels", "PrizmaBlock", "PrizmaConfig", "PrizmaLM", "PrizmaState"]
