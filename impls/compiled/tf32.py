"""Keeps TF32 out of a model's matrix products on CUDA."""

import contextlib
import threading
from typing import Any

import torch


class _Suspension(contextlib.ContextDecorator):
    """torch's setting belongs to the process, so the last thread to leave restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._inside = 0
        self._suspended: list[Any] = []

    def __enter__(self) -> None:
        # A level that was never set reads as the one above it. Writing that value back would pin
        # it there, so TF32 is switched off from the top, at each level that really holds it.
        matmul = torch.backends.cuda.matmul
        levels: tuple[Any, ...] = (torch.backends, torch.backends.cudnn, matmul)
        with self._lock:
            self._inside += 1
            for level in levels:
                if matmul.fp32_precision == "tf32" == level.fp32_precision:
                    level.fp32_precision = "ieee"
                    self._suspended.append(level)

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            while self._suspended and not self._inside:
                self._suspended.pop().fp32_precision = "tf32"


without_tf32 = _Suspension()
