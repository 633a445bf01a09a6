"""The kinds of array that an adapter may take. Each is imported only if the adapter names it."""

from __future__ import annotations

import contextlib
import importlib
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .devices import cuda_index, select_cuda


class UnusableAdapter(Exception):
    """The adapter is not there, or does not follow the protocol."""


def is_tensor(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_jax_array(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("jax"), "Array", ()))


class NumPy:
    features: tuple[str, ...] = ("update", "views", "allocated")
    has_autodiff = False
    mutable = True
    device = "cpu"

    def __init__(self, dtype: str, device: str) -> None:
        if dtype == "bfloat16" or device.startswith("cuda"):
            lacking = dtype if dtype == "bfloat16" else f"device {device}"
            raise UnusableAdapter(
                f'NumPy has no {lacking}; this needs FRAMEWORK = "torch" or "jax"'
            )
        self.library: Any = np
        self.versions: dict[str, str] = {}

    def array(self, values: NDArray[Any], dtype: str) -> Any:
        return values.astype(dtype, order="C")

    def inference(self) -> Any:
        return contextlib.nullcontext()

    def forget_shapes(self) -> None:
        """Called between cases."""

    def require_working_device(self, thoroughly: bool) -> None:
        """Wait for the work that was launched. After an error, also see if new work gets done."""
        torch = sys.modules.get("torch")  # an adapter may use a GPU by itself
        if torch is not None and torch.cuda.is_initialized():
            torch.cuda.synchronize()


class Torch(NumPy):
    features = (*NumPy.features, "nudge", "training", "copy", "threads")
    has_autodiff = True

    def __init__(self, dtype: str, device: str) -> None:
        torch = self.library = importlib.import_module("torch")
        self.versions = {"torch": str(torch.__version__)}
        self._threads = torch.get_num_threads()  # the adapter may have chosen them
        self.device = device if device.startswith("cuda") else "cpu"
        if self.device == "cpu":
            return
        select_cuda(torch, device)
        # cuDNN rounds float32 convolutions to TF32 unless told not to; matrix products do not.
        torch.backends.cudnn.allow_tf32 = dtype == "tf32"
        if dtype == "tf32":
            torch.backends.cuda.matmul.allow_tf32 = True
        self.versions[device] = torch.cuda.get_device_name(device)

    def array(self, values: NDArray[Any], dtype: str) -> Any:
        torch = self.library
        return torch.from_numpy(values).to(
            self.device, getattr(torch, dtype), copy=True, memory_format=torch.contiguous_format
        )

    def inference(self) -> Any:
        return self.library.no_grad()

    def limit_threads(self, most: int) -> None:
        wanted = min(most or self._threads, self._threads)
        if wanted != self.library.get_num_threads():
            self.library.set_num_threads(wanted)

    def require_working_device(self, thoroughly: bool) -> None:
        if self.device == "cpu":
            return super().require_working_device(thoroughly)
        self.library.cuda.synchronize(self.device)
        if thoroughly:
            self.array(np.zeros(1, np.float32), "float32").item()


class Jax(NumPy):
    features = ()  # its arrays have no strides, and cannot be written to
    has_autodiff = True
    mutable = False

    def __init__(self, dtype: str, device: str) -> None:
        jax = self.library = importlib.import_module("jax")
        try:
            self._device = jax.devices(device.partition(":")[0])[cuda_index(device)]
        except (RuntimeError, IndexError):
            raise UnusableAdapter(f"--device {device}: jax {jax.__version__} sees none") from None
        jax.config.update("jax_default_device", self._device)
        self.versions = {"jax": jax.__version__}
        if device != "cpu":
            self.versions[device] = self._device.device_kind
            if dtype == "float32" and jax.config.jax_default_matmul_precision is None:
                jax.config.update("jax_default_matmul_precision", "highest")  # not TF32

    def array(self, values: NDArray[Any], dtype: str) -> Any:
        """Integers become int32, unless the adapter has enabled 64 bits."""
        return self.library.device_put(values.astype(self.library.numpy.dtype(dtype)), self._device)

    def forget_shapes(self) -> None:
        # Each new shape maps compiled code, and Linux kills a process at 65,530 mappings.
        with contextlib.suppress(OSError), open("/proc/self/maps", "rb") as maps:  # noqa: PTH123
            if sum(1 for _ in maps) > 20_000:
                self.library.clear_caches()

    def require_working_device(self, thoroughly: bool) -> None:
        """Reading a result has waited for it, and raised the error of any kernel behind it."""
        if thoroughly:
            (self.array(np.zeros(1), "float32") + 1).block_until_ready()


FRAMEWORKS = {"torch": Torch, "numpy": NumPy, "jax": Jax}
