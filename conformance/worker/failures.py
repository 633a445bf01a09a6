"""Puts an exception into a reply, and tells lack of memory from other errors."""

from __future__ import annotations

import errno
import re
import traceback
from pathlib import Path
from typing import Any

# Only Python and torch's CUDA allocator have a type for it. The rest raise RuntimeError with:
_NO_MEMORY = re.compile(
    r"DefaultCPUAllocator: |std::bad_alloc|Cannot allocate memory"  # torch on a CPU, C++, mmap
    r"|(CUDA|HIP|MPS|Triton)\b.{0,20}out of memory|_STATUS_ALLOC_FAILED"  # drivers, cuBLAS, cuDNN
    r"|RESOURCE_EXHAUSTED: .*(memory|allocate)"  # XLA, which also says this of other limits
    r"|malloc\] (Unable|Attempting) to allocate|Insufficient Memory"  # MLX and Metal
)


def describe_error(error: BaseException) -> dict[str, Any]:
    """The reply for an exception, with only the adapter's own frames in its traceback."""
    details = traceback.TracebackException.from_exception(error)
    details.stack[:] = [
        frame
        for frame in details.stack
        if Path(frame.filename).parent != Path(__file__).parent and "<frozen" not in frame.filename
    ]
    raised = f"{type(error).__name__}: {error}"
    if _lacks_memory(error) and not raised.startswith(("MemoryError", "OutOfMemoryError")):
        raised = f"MemoryError: {raised}"  # as the protocol has it
    return {"raised": raised, "traceback": "".join(details.format())}


def _lacks_memory(error: BaseException) -> bool:
    if isinstance(error, OSError):
        return error.errno == errno.ENOMEM
    says_so = isinstance(error, (RuntimeError, ValueError)) and _NO_MEMORY.search(str(error))
    return isinstance(error, MemoryError) or bool(says_so)
