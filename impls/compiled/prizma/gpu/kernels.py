"""The reference's operations, with every write rule running through the GPU's scan."""

from functools import partial

from impls.compiled.prizma.gpu.scan import fused_scan
from impls.reference.prizma.kernels import Kernels


class TritonKernels(Kernels):
    scan = staticmethod(fused_scan)
    error_gated_scan = staticmethod(partial(fused_scan, error_gated=True))
