"""Calls C++ kernels on tensors.

A kernel is a function in a .cpp file that includes "kernel.h":

    KERNEL scale(Index threads, const Real* x, Real* out, Index size, double factor) {
      return parallel_for(threads, size, 1, [&](Index first, Index last) { ... });
    }

    LIBRARY = Library(Path(__file__).with_name("scale.cpp"))  # builds nothing yet
    LIBRARY.call("scale", x, out, x.numel(), 2.0)

The caller checks the shapes first (`checks.check_shapes`) and allocates the outputs. For gradients,
put the call behind an `operators.Operator`; `layers.py` has small examples.
"""

import ctypes
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import torch
from torch import Tensor

from seqconform.impls.compiled.toolchain import build
from seqconform.impls.torch_internals import in_forward_mode

Argument = Tensor | int | float | bytes | None

_C_TYPES = {torch.float32: "float", torch.float64: "double"}
_SHAPES_ONLY = ContextVar("shapes_only", default=False)


def is_shapes_only() -> bool:
    return _SHAPES_ONLY.get()


@contextmanager
def shapes_only() -> Iterator[None]:
    """Skip every kernel: torch traces an operator on tensors that have shapes and no memory."""
    token = _SHAPES_ONLY.set(True)
    try:
        yield
    finally:
        _SHAPES_ONLY.reset(token)


class Library:
    """One source file, built at its first call with `Real` as float or as double."""

    def __init__(self, source: Path) -> None:
        self.source = source
        self.calls: Counter[str] = Counter()  # by kernel, so that tests can see what ran
        self._loaded: dict[torch.dtype, ctypes.CDLL] = {}

    def call(self, kernel: str, first: Tensor, *others: Argument) -> None:
        """Run `kernel(threads, first, *others)`, with `Real` as the dtype of `first`.

        A tensor must be contiguous, and arrives as `Real*` or, if it is int64, as `Index*`.
        None is a null pointer, an int or a bool is an `Index`, and a float is a `double`.
        Bytes, such as `struct.pack` makes, arrive as a reference to a const struct.
        """
        if not _SHAPES_ONLY.get():
            self.bind(kernel, first, *others)()

    def bind(
        self, kernel: str, first: Tensor, *others: Argument, holding: object = None
    ) -> Callable[[], None]:
        """`call`, checked now and run later, any number of times.

        It keeps its tensors alive. `holding` is for those whose addresses are in bytes.
        """
        # Both would miss the kernel.
        if in_forward_mode() or torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
            raise NotImplementedError(
                "native kernels support neither forward-mode derivatives nor torch.jit.trace; "
                "the reference implementation does"
            )
        real, given = first.dtype, (torch.get_num_threads(), first, *others)
        arguments = [_to_c(value, real, kernel) for value in given]
        function = getattr(self._loaded.get(real) or self._load(real), kernel)

        def run(_alive: object = (given, holding)) -> None:
            if function(*arguments):
                raise MemoryError(f"{kernel} could not allocate its working memory")
            self.calls[kernel] += 1

        return run

    def _load(self, real: torch.dtype) -> ctypes.CDLL:
        if real not in _C_TYPES:
            raise TypeError(f"kernels compute in float32 or float64, not in {real}")
        self._loaded[real] = ctypes.CDLL(str(build(self.source, f"REAL={_C_TYPES[real]}")))
        return self._loaded[real]


def _to_c(value: Argument, real: torch.dtype, kernel: str) -> object:
    if value is None or isinstance(value, bytes):
        return value
    if isinstance(value, int):
        return ctypes.c_int64(value)
    if isinstance(value, float):
        return ctypes.c_double(value)
    if not (value.is_cpu and value.is_contiguous() and value.dtype in (real, torch.int64)):
        raise ValueError(
            f"{kernel} takes contiguous {real} tensors on the CPU, but got {value.dtype} on "
            f"{value.device} with shape {list(value.shape)} and strides {list(value.stride())}"
        )
    if not (address := value.data_ptr()) and value.numel():
        raise ValueError(f"{kernel} cannot read a {type(value).__name__} that has no memory")
    return ctypes.c_void_p(address)
