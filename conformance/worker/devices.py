"""Selects the run's device. This has been tested against stand-ins for CUDA and Metal only."""

from __future__ import annotations

import importlib
import importlib.util
import re
from typing import Any


class UnusableDevice(Exception):
    """The run's --device is not there."""


def select_before_import(device: str) -> None:
    """An adapter may build tensors, or ask about its GPU, while it is being imported."""
    if not re.fullmatch(r"cpu|metal|cuda(:(0|[1-9][0-9]{0,2}))?", device):
        raise UnusableDevice(f"--device must be cpu, cuda, cuda:N or metal, not {device!r:.40}")
    if device == "metal":
        _select_metal()
    # The first GPU is current anyway, and an adapter may still want to set CUDA's variables.
    elif cuda_index(device) and importlib.util.find_spec("torch"):
        torch = importlib.import_module("torch")
        if torch.cuda.is_available():  # if not, the adapter may be JAX's
            select_cuda(torch, device)


def cuda_index(device: str) -> int:
    return int(device.partition(":")[2] or 0)


def select_cuda(torch: Any, device: str) -> None:
    """Triton launches on the current device, wherever its arguments lie."""
    if not torch.cuda.is_available():
        raise UnusableDevice(f"--device {device}: torch {torch.__version__} sees no CUDA device")
    try:
        torch.cuda.set_device(cuda_index(device))
    except RuntimeError as error:
        raise UnusableDevice(f"--device {device}: {str(error).splitlines()[0]}") from None


def _select_metal() -> None:
    """For an adapter that wraps MLX. Its arguments stay on the CPU, whose memory the GPU shares."""
    mlx = importlib.import_module("mlx.core") if importlib.util.find_spec("mlx") else None
    if mlx is None or not mlx.metal.is_available():
        raise UnusableDevice("--device metal needs MLX, on a Mac with Apple silicon")
    mlx.set_default_device(mlx.gpu)
