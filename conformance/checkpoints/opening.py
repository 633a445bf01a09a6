"""Opens a safetensors or PyTorch checkpoint without reading its tensors or running its code."""

import codecs
import pickle
import re
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open

from seqconform.checkpoint_format import CHECKSUM, FIELDS, problem_with
from seqconform.conformance.checkpoints import shards
from seqconform.conformance.core.errors import CannotGrade
from seqconform.conformance.core.files import MIB

_LARGEST_INDEX = 16 * MIB  # of names and shapes; the tensors themselves are mapped, not read
_BLANK_BYTES = 4096  # a longer blank file is refused as one of another format
_WRAPPER = re.compile(r"(module\.|_orig_mod\.)+")  # DistributedDataParallel and torch.compile


@dataclass(frozen=True, repr=False)
class Checkpoint:
    path: Path
    tensors: dict[str, torch.Tensor]
    fields: dict[str, str]  # what a checkpoint of ours says of itself; bare weights say nothing


def open_checkpoint(path: Path) -> Checkpoint:
    """`path` is one file, the index of several, or a folder that holds either."""
    file = shards.entry_point(path)
    whole = _join(file) if file.suffix.lower() == ".json" else _open_file(file)
    tensors = whole.tensors
    if all(_WRAPPER.match(name) for name in tensors):
        tensors = {_WRAPPER.sub("", name, count=1): tensor for name, tensor in tensors.items()}
    # Shards were written by another program, which may keep a tied tensor under its other name.
    if (
        whole.fields
        and file.suffix.lower() != ".json"
        and (problem := problem_with(whole.fields, tensors))
    ):
        raise CannotGrade(f"{path}: {problem}")
    return Checkpoint(path, tensors, whole.fields)


def _join(index: Path) -> Checkpoint:
    places, metadata = shards.read_index(index, _LARGEST_INDEX)
    parts = {name: _open_file(index.parent / name) for name in sorted(set(places.values()))}
    shards.require_as_indexed(index, places, {name: part.tensors for name, part in parts.items()})
    said = [each for each in (_ours(metadata), *(part.fields for part in parts.values())) if each]
    if any(each != said[0] for each in said):
        raise CannotGrade(f"the shards of {index} were saved with different configs")
    tensors = {name: parts[shard].tensors[name] for name, shard in places.items()}
    return Checkpoint(index, tensors, said[0] if said else {})


def _open_file(path: Path) -> Checkpoint:
    try:
        with path.open("rb") as file:
            start = file.read(_BLANK_BYTES)
        if len(start) < _BLANK_BYTES and not start.removeprefix(codecs.BOM_UTF8).strip():
            raise CannotGrade(f"{path} is empty")
        if path.suffix.lower() != ".safetensors":
            return Checkpoint(path, _pytorch(path), {})
        _require_small_index(path, int.from_bytes(start[:8], "little"))
        return _safetensors(path)
    except OSError as error:
        raise CannotGrade(f"cannot read {path}: {error.strerror or error}") from None


def _ours(metadata: Mapping[str, Any]) -> dict[str, str]:
    """Other programs use a few of these names too. A damaged file of ours may have lost one."""
    found = {name: str(metadata[name]) for name in (*FIELDS, CHECKSUM) if name in metadata}
    return found if len(found) >= len(FIELDS) else {}


def _require_small_index(path: Path, size: int) -> None:
    if size > _LARGEST_INDEX:
        raise CannotGrade(
            f"{path} is damaged or of another format, or its index of tensors is larger than the "
            f"limit of {_LARGEST_INDEX // MIB} MiB"
        )


def _safetensors(path: Path) -> Checkpoint:
    try:
        with safe_open(path, framework="pt") as file:
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            fields = _ours(file.metadata() or {})
    except SafetensorError as error:
        raise CannotGrade(f"{path} is truncated or is not a safetensors file: {error}") from None
    if not tensors:
        raise CannotGrade(f"{path} holds no tensors")
    return Checkpoint(path, tensors, fields)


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
        found = f"several state_dicts ({', '.join(map(str, inner))})"
        found = found if inner else "no state_dict with tensors in it"
        raise CannotGrade(f"{path} holds {found}; save the one to check in a file of its own")
    return dict(saved[inner[0]])


def _is_state_dict(value: Any) -> bool:
    return (
        isinstance(value, Mapping)
        and bool(value)
        and all(isinstance(k, str) and isinstance(v, torch.Tensor) for k, v in value.items())
    )
