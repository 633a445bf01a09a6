"""The reference's operations, with every write rule running through the Triton scan."""

from torch import Tensor

from impls.compiled.prizma.gpu.scan import fused_scan
from impls.reference.prizma.kernels import Kernels, Scanned


class TritonKernels(Kernels):
    def scan(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        write: Tensor,
        erase: Tensor | None,
        alpha: Tensor | None,
        state: Tensor,
    ) -> Scanned:
        return fused_scan(q, k, v, write, erase, alpha, state)

    def error_gated_scan(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        write: Tensor,
        erase: Tensor,
        alpha: Tensor | None,
        state: Tensor,
    ) -> Scanned:
        return fused_scan(q, k, v, write, erase, alpha, state, error_gated=True)
