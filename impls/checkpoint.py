"""A model in one safetensors file, whose metadata says what the model is."""

import contextlib
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TypeVar

import torch
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from seqconform.checkpoint_format import CHECKSUM, FORMAT_VERSION, checksum, problem_with
from seqconform.impls.whole_file import write_whole
from seqconform.spec.tensor import TensorSpec, layout_problems

ConfigT = TypeVar("ConfigT", bound=BaseModel)
Layout = Mapping[str, TensorSpec]


class CheckpointError(ValueError):
    """A file or a set of weights does not hold the model that was asked for."""


def fit_weights(layout: Layout, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return `weights` under every name of `layout`, or raise with all that does not fit."""
    for name, tensor in weights.items():
        if not isinstance(tensor, Tensor):
            raise TypeError(f"weights[{name!r}] must be a tensor, not {type(tensor).__name__}")
    problems = layout_problems(layout, {name: tuple(t.shape) for name, t in weights.items()})
    problems = problems or _content_problems(layout, weights)
    if problems:
        raise CheckpointError("\n  ".join(["the weights do not fit the config:", *problems]))
    complete = dict(weights)
    for name, entry in layout.items():
        if entry.tied_to:
            shared = complete[name if name in complete else entry.tied_to]
            complete[name] = complete[entry.tied_to] = shared
    return complete


def _content_problems(layout: Layout, weights: Mapping[str, Tensor]) -> list[str]:
    problems = []
    for name, tensor in weights.items():
        entry = layout[name]
        if tensor.is_floating_point() == (entry.role == "indices"):
            wanted = "integers" if entry.role == "indices" else "floating point"
            problems.append(f"mistyped: {name} is {tensor.dtype}, not {wanted}")
    differing = untied(layout, weights)
    return problems + [f"untied: {name} differs from {layout[name].tied_to}" for name in differing]


def untied(layout: Layout, weights: Mapping[str, Tensor]) -> list[str]:
    """The names of the tensors that differ from the one that `layout` ties them to."""

    def same(tensor: Tensor, twin: Tensor) -> bool:
        return tensor.shape == twin.shape and torch.allclose(
            tensor, twin.to(tensor), rtol=0, atol=0, equal_nan=True
        )

    return [
        name
        for name, entry in layout.items()
        if name in weights and entry.tied_to in weights
        if not same(weights[name], weights[entry.tied_to or ""])
    ]


def save_checkpoint(
    path: str | os.PathLike[str],
    architecture: str,
    config: BaseModel,
    layout: Layout,
    weights: Mapping[str, Tensor],
) -> None:
    """Write the file whole or not at all: a failure leaves an earlier file as it was.

    Whatever `weights` holds is kept, whether or not it follows `layout`.
    """
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot save {path}: there is no folder {target.parent}")
    if target.is_dir():
        raise IsADirectoryError(f"cannot save {path}: it is a folder")
    if target.exists() and not target.is_file():
        raise OSError(f"cannot save {path}: it is not a regular file")
    aliases = {name for name, entry in layout.items() if entry.tied_to in weights}
    aliases -= set(untied(layout, weights))
    own = {name: it.detach().cpu() for name, it in weights.items() if name not in aliases}
    # safetensors refuses strided tensors, and views of one buffer.
    users = Counter(it.untyped_storage().data_ptr() for it in own.values())
    tensors = {
        name: it.contiguous().clone()
        if users[it.untyped_storage().data_ptr()] > 1
        else it.contiguous()
        for name, it in own.items()
    }
    metadata = {
        "format_version": str(FORMAT_VERSION),
        "architecture": architecture,
        "config": config.model_dump_json(),
    }
    write_whole(target, save(tensors, metadata | {CHECKSUM: checksum(metadata, tensors)}))


@contextlib.contextmanager
def reading_checkpoint(
    path: str | os.PathLike[str], architecture: str, config_type: type[ConfigT]
) -> Iterator[tuple[ConfigT, dict[str, Tensor]]]:
    """A config and its weights, on the CPU. A `CheckpointError` in the block names the file."""
    if not Path(path).is_file():
        raise FileNotFoundError(f"there is no checkpoint file at {path}")
    try:
        with safe_open(path, framework="pt") as file:
            metadata, names = file.metadata() or {}, file.keys()
            weights = {name: file.get_tensor(name) for name in names}
        if problem := problem_with(metadata, weights):
            raise CheckpointError(problem)
        yield _read_config(metadata, architecture, config_type), weights
    except SafetensorError as error:
        raise CheckpointError(f"{path}: truncated, or not a safetensors file ({error})") from error
    except CheckpointError as error:
        raise CheckpointError(f"{path}: {error}") from None


def _read_config(
    metadata: Mapping[str, str], architecture: str, config_type: type[ConfigT]
) -> ConfigT:
    if (stored := metadata["architecture"]) != architecture:
        raise CheckpointError(f"its architecture is {stored!r}, not {architecture!r}")
    try:
        return config_type.model_validate_json(metadata["config"])
    except ValidationError as error:
        raise CheckpointError(f"its config is invalid: {error}") from error
