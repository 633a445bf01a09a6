"""Offers the Triton scans alone: on CUDA tensors, or on CPU tensors under TRITON_INTERPRET=1."""

from typing import Any

from seqconform.impls.compiled.prizma.gpu.scan import fused_scan
from seqconform.impls.reference.prizma.kernels import Kernels, Scanned


class TritonKernels(Kernels):
    def scan(self, *inputs: Any) -> Scanned:
        return fused_scan(*inputs)

    def error_gated_scan(self, *inputs: Any) -> Scanned:
        return fused_scan(*inputs, error_gated=True)


_RULES = ("delta", "additive", "decoupled", "surprise", "product")

FRAMEWORK = "torch"
PACKAGES = ("torch", "triton")
OPERATIONS = {f"prizma.{rule}_scan": getattr(TritonKernels(), f"{rule}_scan") for rule in _RULES}
