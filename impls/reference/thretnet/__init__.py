"""ThRetNet v1.3 in eager PyTorch."""

from seqconform.impls.reference.thretnet.cell import Layer, Span
from seqconform.impls.reference.thretnet.kernels import Kernels
from seqconform.impls.reference.thretnet.model import ThRetNetLM, ThRetNetState
from seqconform.impls.reference.thretnet.retention import Bank

__all__ = ["Bank", "Kernels", "Layer", "Span", "ThRetNetLM", "ThRetNetState"]
