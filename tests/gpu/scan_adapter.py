"""Offers the GPU scans at one head size, since Triton compiles and fla-core tunes for each.

seqconform grade tests/gpu/scan_adapter.py --dtype bfloat16 --device cuda
TRITON_INTERPRET=1 seqconform grade tests/gpu/scan_adapter.py --dtype bfloat16
"""

import torch

from seqconform.impls.compiled.prizma.gpu import adapter, chunked
from seqconform.impls.third_party import triton_interpreter

if triton_interpreter.IS_ON:
    triton_interpreter.round_as_a_gpu_does()
    triton_interpreter.let_fla_run()
    is_offered = chunked._is_offered
    chunked._is_offered = torch.compiler.assume_constant_result(
        lambda device, dtype: is_offered("cuda", dtype)
    )

FRAMEWORK = "torch"
PACKAGES = ("torch", "triton", "fla-core")
OPERATIONS = adapter.OPERATIONS
SUPPORTS = {name: {"K": [128], "V": [128]} for name in OPERATIONS}
