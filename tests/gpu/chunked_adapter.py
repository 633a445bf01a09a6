"""Offers the GPU scans, with the two that reach fla-core at one head size, since it tunes for each.

    seqconform grade tests/gpu/chunked_adapter.py --dtype bfloat16 --device cuda
    TRITON_INTERPRET=1 seqconform grade tests/gpu/chunked_adapter.py --dtype float16

The interpreter has no bfloat16 product, and computes a TF32 one in float32.
"""

import os

import torch

from impls.compiled.prizma.gpu import adapter, chunked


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
    run_in_the_interpreter()

FRAMEWORK = "torch"
PACKAGES = ("torch", "triton", "fla-core")
OPERATIONS = adapter.OPERATIONS
SUPPORTS = {name: {"K": [128], "V": [128]} for name in ("prizma.delta_scan", "prizma.product_scan")}
