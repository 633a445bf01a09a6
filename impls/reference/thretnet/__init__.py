"""ThRetNet v1.3 in eager PyTorch."""

from impls.reference.thretnet.cell import Layer, Span
from impls.reference.thretnet.kernels import Kernels
from impls.reference.thretnet.model import ThRetNetLM, ThRetNetState
from impls.reference.thretnet.retention import Bank
from spec.thretnet.config import ThRetNetConfig

__all__ = ["Bank", "Kernels", "Layer", "Span", "ThRetNetConfig", "ThRetNetLM", "ThRetNetState"]
