"""Keeps TF32 out of a model's matrix products on CUDA."""

import contextlib
import threading
from typing import Any

import torch

_MATMUL = torch.backends.cuda.matmul


class _Suspension(contextlib.ContextDecorator):
    """torch's setting belongs to the process, so the last thread to leave restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._inside = 0
        self._undo = contextlib.ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            self._inside += 1
            if _MATMUL.fp32_precision == "tf32":
                self._suspend_older_setting()
                self._suspend_levels()

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._undo.close()

    def _suspend_older_setting(self) -> None:
        """torch has two settings, and raises in whoever reads one while they disagree."""
        try:
            older = torch.get_float32_matmul_precision()
        except RuntimeError:  # the process uses only the newer one
            return
        on_cpu: Any = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
        self._undo.callback(setattr, on_cpu, "fp32_precision", on_cpu.fp32_precision)
        self._undo.callback(torch.set_float32_matmul_precision, older)
        torch.set_float32_matmul_precision("highest")

    def _suspend_levels(self) -> None:
        # A level that was never set reads as the one above it. Writing that value back would pin
        # it there, so TF32 is switched off from the top, at each level that really holds it.
        levels: tuple[Any, ...] = (torch.backends, torch.backends.cudnn, _MATMUL)
        for level in levels:
            if _MATMUL.fp32_precision == "tf32" == level.fp32_precision:
                level.fp32_precision = "ieee"
                self._undo.callback(setattr, level, "fp32_precision", "tf32")


without_tf32 = _Suspension()
