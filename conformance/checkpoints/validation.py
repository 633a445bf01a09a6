"""Holds a user's config and checkpoint to an architecture's contract."""

import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ValidationError

from seqconform.conformance.core.errors import CannotGrade
from seqconform.conformance.core.files import explain, read_table
from seqconform.spec.architecture import Spec
from seqconform.spec.tensor import count_parameters, layout_problems

if TYPE_CHECKING:
    from seqconform.conformance.checkpoints.opening import Checkpoint


class Invalid(CannotGrade):
    """The files could be read, but break the contract."""

    def __init__(self, what: str, problems: list[str]) -> None:
        super().__init__("\n  ".join([f"{what}:", *problems]))


def _parse(architecture: Spec, fields: str, source: str) -> BaseModel:
    if architecture.config is None:
        raise CannotGrade(f"the spec {architecture.name} has no config, and no checkpoints")
    what = f"{source} is not a valid {architecture.title} config"
    try:
        config = architecture.config.model_validate_json(fields)
    except ValidationError as error:
        raise Invalid(what, explain(error, architecture.config)) from None
    if huge := [name for name, value in config if isinstance(value, int) and not _fits(value)]:
        raise Invalid(what, [f"{name}: it does not fit a 64-bit integer" for name in huge])
    return config


def _fits(number: float) -> bool:
    return abs(number) < 2**63


def read_config(architecture: Spec, path: Path) -> BaseModel:
    # As in JSON Schema, 64.0 is an integer.
    table = {
        name: int(value)
        if isinstance(value, float) and value.is_integer() and _fits(value)
        else value
        for name, value in read_table(path).items()
    }
    return _parse(architecture, json.dumps(table, default=str), str(path))


def validity(architecture: Spec, config: BaseModel, source: object) -> str:
    count = count_parameters(architecture.weight_layout(config))
    return f"{source} is a valid {architecture.title} config, with {count:,} parameters."


@functools.lru_cache(maxsize=1)
def opened(path: Path, directory: Path) -> "Checkpoint":
    """Kept while `directory` is the current one: `grade` asks for the architecture first."""
    from seqconform.conformance.checkpoints.opening import (
        open_checkpoint,  # torch takes seconds to import
    )

    return open_checkpoint(path)


def stored_fields(path: Path) -> Mapping[str, Any]:
    """What a checkpoint of ours says of itself. Bare weights say nothing."""
    return opened(path, Path.cwd()).fields


def fit(architecture: Spec, path: Path, given: BaseModel | None) -> "tuple[BaseModel, Checkpoint]":
    """The checkpoint and its config. A config that differs is named before the shapes it upsets."""
    checkpoint = opened(path, Path.cwd())
    opened.cache_clear()
    config = _config_of(architecture, checkpoint, given)
    if problems := _misfits(architecture, config, checkpoint):
        raise Invalid(f"{path} does not fit {'it' if given else 'the config inside it'}", problems)
    return config, checkpoint


def _config_of(architecture: Spec, checkpoint: "Checkpoint", given: BaseModel | None) -> BaseModel:
    """The config inside the checkpoint, or the one `given`. If both exist, they must be equal."""
    path, fields = checkpoint.path, checkpoint.fields
    if not fields:
        if given is None:
            raise CannotGrade(f"{path} holds bare weights; give their config with --config")
        return given
    if fields["architecture"] != architecture.name:
        problem = f"architecture: {fields['architecture']}, not {architecture.name}"
        raise Invalid(f"{path} holds another model", [problem])
    stored = _parse(architecture, fields["config"], f"the config inside {path}")
    if differing := [
        f"{name}: {getattr(stored, name)!r} inside it, and {value!r} in --config"
        for name, value in given or ()
        if value != getattr(stored, name)
    ]:
        raise Invalid(f"{path} was saved with another config", differing)
    return stored


def _misfits(architecture: Spec, config: BaseModel, checkpoint: "Checkpoint") -> list[str]:
    tensors, layout = checkpoint.tensors, architecture.weight_layout(config)
    problems = layout_problems(layout, {name: tuple(each.shape) for name, each in tensors.items()})
    for name, entry in layout.items():
        tensor, twin = tensors.get(name), tensors.get(entry.tied_to or "")
        if tensor is not None and tensor.is_floating_point() == (entry.role == "indices"):
            wanted = "integers" if entry.role == "indices" else "floats"
            problems.append(f"wrong type: {name} is {tensor.dtype}, but must hold {wanted}")
        elif tensor is not None and not tensor.float().isfinite().all():
            problems.append(f"not finite: {name} holds a NaN or an infinity")
        elif tensor is not None and twin is not None and not tensor.equal(twin.to(tensor.dtype)):
            problems.append(f"untied: {name} differs from {entry.tied_to}")
    return problems
