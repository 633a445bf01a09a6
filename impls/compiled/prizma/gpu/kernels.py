"""The reference's operations, with every write rule running through the GPU's scan."""

from typing import Any

from impls.compiled.prizma.gpu.scan import fused_scan
from impls.reference.prizma.kernels import Kernels, Scanned


class TritonKernels(Kernels):
    def scan(self, *inputs: Any, **named: Any) -> Scanned:
        return fused_scan(*inputs, **named)

    def error_gated_scan(self, *inputs: Any, **named: Any) -> Scanned:
        return fused_scan(*inputs, **named, error_gated=True)
