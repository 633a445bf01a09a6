"""Offers the GPU scans at one head size, since Triton compiles and fla-core tunes for each.

seqconform grade tests/gpu/scan_adapter.py --dtype bfloat16 --device cuda
TRITON_INTERPRET=1 seqconform grade tests/gpu/scan_adapter.py --dtype bfloat16
"""

import os

import numpy as np
import torch

from seqconform.impls.compiled.prizma.gpu import adapter, chunked


def round_as_a_gpu_does():
    """The interpreter truncates to bfloat16, cannot compute in it, and ignores TF32."""
    import triton.language as tl
    from triton.runtime.interpreter import InterpreterBuilder as Builder
    from triton.runtime.interpreter import TensorHandle

    cast, binary, dot = Builder.cast_impl, Builder.binary_op, Builder.create_dot

    def wide(x):
        if x.dtype.scalar != tl.bfloat16:
            return x
        return TensorHandle((x.data.astype(np.uint32) << 16).view(np.float32), tl.float32)

    def cast_to_nearest(builder, x, dtype):
        if dtype.scalar != tl.bfloat16:
            return cast(builder, wide(x), dtype)
        bits = torch.tensor(wide(x).data).bfloat16().view(torch.uint16)
        return TensorHandle(bits.numpy(), tl.bfloat16)

    def binary_in_float32(builder, x, y, operation):
        result = binary(builder, wide(x), wide(y), operation)
        is_narrow = x.dtype.scalar == tl.bfloat16 and result.data.dtype != bool
        return cast_to_nearest(builder, result, tl.bfloat16) if is_narrow else result

    def dot_of_cut_factors(builder, x, y, total, precision, *others):
        factors = [wide(x), wide(y)]
        if precision.name == "TF32" and x.dtype.scalar == tl.float32:
            cut = ((it.data.view(np.uint32) >> 13 << 13).view(np.float32) for it in factors)
            factors = [TensorHandle(it, tl.float32) for it in cut]
        return dot(builder, *factors, total, precision, *others)

    Builder.cast_impl, Builder.binary_op = cast_to_nearest, binary_in_float32
    Builder.create_dot = dot_of_cut_factors


def run_in_the_interpreter():
    """Let fla-core's kernels, as they are, take CPU tensors."""
    import triton.language as tl
    from fla import utils
    from fla.ops import gated_delta_rule  # noqa: F401 (before the hardware is misreported)
    from fla.ops.common import chunk_delta_h
    from triton.runtime.autotuner import Autotuner

    # There is no GPU to tune on, so each kernel gets its largest tiles, which are fastest here.
    def largest(tuner, options, prune=Autotuner.prune_configs):
        return [max(prune(tuner, options), key=lambda config: sum(config.kwargs.values()))]

    Autotuner.prune_configs = largest
    Autotuner._bench = lambda *arguments, **options: [0.0]
    Autotuner.check_disk_cache = lambda tuner, key, configs, tune: tune()

    # Two kernels call a tensor's method on a loop's counter, which is an int in the interpreter.
    class Counter(int):
        def to(self, dtype):
            return tl.full([], int(self), dtype)

    chunk_delta_h.range = lambda *bounds: map(Counter, range(*bounds))
    is_offered = chunked._is_offered
    utils.IS_TF32_SUPPORTED = True
    chunked._is_offered = torch.compiler.assume_constant_result(
        lambda device, dtype: is_offered("cuda", dtype)
    )


if os.environ.get("TRITON_INTERPRET") == "1":
    round_as_a_gpu_does()
    run_in_the_interpreter()

FRAMEWORK = "torch"
PACKAGES = ("torch", "triton", "fla-core")
OPERATIONS = adapter.OPERATIONS
SUPPORTS = {name: {"K": [128], "V": [128]} for name in OPERATIONS}
