"""A model in one safetensors file, whose metadata says what the model is."""

import os
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

import torch
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from seqconform.impls.whole_file import write_whole
from seqconform.spec.tensor import TensorSpec, layout_problems

__all__ = ["FORMAT_VERSION", "CheckpointError", "fit_weights", "load_checkpoint", "save_checkpoint"]

FORMAT_VERSION = 1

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
        elif entry.tied_to and entry.tied_to in weights:
            twin = weights[entry.tied_to].to(tensor)
            if not torch.allclose(tensor, twin, rtol=0, atol=0, equal_nan=True):
                problems.append(f"untied: {name} differs from {entry.tied_to}")
    return problems


def save_checkpoint(
    path: str | os.PathLike[str],
    architecture: str,
    config: BaseModel,
    layout: Layout,
    weights: Mapping[str, Tensor],
) -> None:
    """Write the file whole or not at all: a failure leaves an earlier file as it was."""
    target = Path(path)
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot save {target}: there is no folder {target.parent}")
    if target.is_dir():
        raise IsADirectoryError(f"cannot save {target}: it is a folder")
    complete = fit_weights(layout, weights)
    own = {name: it.detach().cpu() for name, it in complete.items() if not layout[name].tied_to}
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
    write_whole(target, save(tensors, metadata))


def load_checkpoint(
    path: str | os.PathLike[str],
    architecture: str,
    config_type: type[ConfigT],
    weight_layout: Callable[[ConfigT], Layout],
) -> tuple[ConfigT, dict[str, Tensor]]:
    """Read a config and its weights, on the CPU."""
    if not Path(path).is_file():
        raise FileNotFoundError(f"there is no checkpoint file at {path}")
    try:
        with safe_open(path, framework="pt") as file:
            config = _read_config(file.metadata() or {}, architecture, config_type)
            names = file.keys()
            weights = {name: file.get_tensor(name) for name in names}
        return config, fit_weights(weight_layout(config), weights)
    except SafetensorError as error:
        raise CheckpointError(f"{path}: truncated, or not a safetensors file ({error})") from error
    except CheckpointError as error:
        raise CheckpointError(f"{path}: {error}") from None


def _read_config(
    metadata: Mapping[str, str], architecture: str, config_type: type[ConfigT]
) -> ConfigT:
    # The version comes first, since a newer format may have other fields.
    version = _field(metadata, "format_version")
    if not version.isdecimal() or int(version) < 1:
        raise CheckpointError(f"format_version is {version!r}, not a positive integer")
    if int(version) > FORMAT_VERSION:
        raise CheckpointError(
            f"format_version {version} is newer than {FORMAT_VERSION}; upgrade seqconform"
        )
    if (stored := _field(metadata, "architecture")) != architecture:
        raise CheckpointError(f"its architecture is {stored!r}, not {architecture!r}")
    try:
        return config_type.model_validate_json(_field(metadata, "config"))
    except ValidationError as error:
        raise CheckpointError(f"its config is invalid: {error}") from error


def _field(metadata: Mapping[str, str], name: str) -> str:
    if name not in metadata:
        raise CheckpointError(f"its metadata has no {name}; give bare weights to from_weights")
    return metadata[name]
