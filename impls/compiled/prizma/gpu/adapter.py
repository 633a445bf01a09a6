"""Offers the Triton scans alone: on CUDA tensors, or on CPU tensors under TRITON_INTERPRET=1."""

from impls.compiled.prizma.gpu.kernels import TritonKernels

_KERNELS = TritonKernels()

FRAMEWORK = "torch"
PACKAGES = ("torch", "triton")
OPERATIONS = {
    "prizma.delta_scan": _KERNELS.delta_scan,
    "prizma.additive_scan": _KERNELS.additive_scan,
    "prizma.decoupled_scan": _KERNELS.decoupled_scan,
    "prizma.surprise_scan": _KERNELS.surprise_scan,
    "prizma.product_scan": _KERNELS.product_scan,
}
