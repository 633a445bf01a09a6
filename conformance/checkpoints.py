"""Opens a safetensors or PyTorch checkpoint without reading its tensors or running its code."""

import pickle
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file

from conformance.files import MIB
from conformance.harness.outcomes import CannotGrade

_LARGEST_INDEX = 16 * MIB  # of names and shapes; the tensors themselves are mapped, not read
_WRAPPER = re.compile(r"(module\.|_orig_mod\.)+")  # DistributedDataParallel and torch.compile


def open_checkpoint(path: Path) -> dict[str, torch.Tensor]:
    try:
        tensors = _safetensors(path) if path.suffix.lower() == ".safetensors" else _pytorch(path)
    except OSError as error:
        raise CannotGrade(f"cannot read {path}: {error.strerror or error}") from None
    if all(_WRAPPER.match(name) for name in tensors):
        return {_WRAPPER.sub("", name, count=1): tensor for name, tensor in tensors.items()}
    return tensors


def metadata(path: Path) -> dict[str, str]:
    open_checkpoint(path)  # for its account of a file that cannot be read
    if path.suffix.lower() != ".safetensors":
        return {}
    with safe_open(path, framework="pt") as file:
        return file.metadata() or {}


def _require_small_index(path: Path, size: int) -> None:
    if size > _LARGEST_INDEX:
        raise CannotGrade(
            f"{path} is damaged or of another format, or its index of tensors is larger than the "
            f"limit of {_LARGEST_INDEX // MIB} MiB"
        )


def _safetensors(path: Path) -> dict[str, torch.Tensor]:
    with path.open("rb") as file:
        _require_small_index(path, int.from_bytes(file.read(8), "little"))
    try:
        return load_file(path)
    except SafetensorError as error:
        raise CannotGrade(f"{path} is truncated or is not a safetensors file: {error}") from None


def _pytorch(path: Path) -> dict[str, torch.Tensor]:
    try:
        with zipfile.ZipFile(path) as archive:
            index = [each.file_size for each in archive.infolist() if "/data/" not in each.filename]
        _require_small_index(path, sum(index))
        saved = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except pickle.UnpicklingError:
        raise CannotGrade(
            f"{path} holds objects that only running its code could load; save a state_dict"
        ) from None
    except (zipfile.BadZipFile, RuntimeError, EOFError):
        raise CannotGrade(
            f"{path} is truncated, or is not in torch.save's zip format "
            "(a safetensors file must be named *.safetensors)"
        ) from None
    if _is_state_dict(saved):
        return dict(saved)
    # A training checkpoint keeps the weights beside the optimiser's state.
    inner = [key for key in saved if _is_state_dict(saved[key])] if isinstance(saved, dict) else []
    if len(inner) != 1:
        found = f"several state_dicts ({', '.join(map(str, inner))})" if inner else "no state_dict"
        raise CannotGrade(f"{path} holds {found}; save the one to check in a file of its own")
    return dict(saved[inner[0]])


def _is_state_dict(value: Any) -> bool:
    return (
        isinstance(value, Mapping)
        and bool(value)
        and all(isinstance(k, str) and isinstance(v, torch.Tensor) for k, v in value.items())
    )
