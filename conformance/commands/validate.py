"""seqconform validate"""

import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, NoReturn

import typer
from pydantic import ValidationError

from conformance.commands import options
from conformance.files import explain, read_table
from conformance.report.terminal import say
from spec.tensor import TensorSpec, count_parameters, layout_problems


def validate(
    arch: Annotated[str, typer.Argument(metavar="ARCH", help="The architecture, such as prizma.")],
    config: Annotated[Path, typer.Option(metavar="FILE", help="A .json or .toml config.")],
    weights: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A .safetensors or PyTorch checkpoint.")
    ] = None,
) -> None:
    """Check a config, and a checkpoint against it, without running a model.

    Exit status: 0 if they are valid, 1 if not, 2 if a file cannot be read.
    """
    architecture = options.architecture(arch)
    # As in JSON Schema, 64.0 is an integer.
    table = {
        name: int(value) if isinstance(value, float) and value.is_integer() else value
        for name, value in read_table(config).items()
    }
    fields = json.dumps(table, default=str)
    try:
        with warnings.catch_warnings(record=True, action="always") as warned:
            parsed = architecture.config.model_validate_json(fields)
    except ValidationError as error:
        _refuse(
            f"{config} is not a valid {architecture.title} config",
            explain(error, architecture.config),
        )
    for warning in warned:
        say(f"warning: {warning.message}", "yellow")
    layout = architecture.weight_layout(parsed)
    count = count_parameters(layout)
    say(f"{config} is a valid {architecture.title} config, with {count:,} parameters.", "green")
    if weights:
        if problems := _weight_problems(layout, weights):
            _refuse(f"{weights} does not fit it", problems)
        say(f"{weights} fits it.", "green")


def _refuse(what: str, problems: list[str]) -> NoReturn:
    say(f"{what}:", "red")
    say("\n".join(f"  {problem}" for problem in problems))
    raise typer.Exit(1)


def _weight_problems(layout: Mapping[str, TensorSpec], path: Path) -> list[str]:
    from conformance.checkpoints import open_checkpoint  # torch takes seconds to import

    tensors = open_checkpoint(path)
    problems = layout_problems(layout, {name: tuple(each.shape) for name, each in tensors.items()})
    for name, entry in layout.items():
        tensor, twin = tensors.get(name), tensors.get(entry.tied_to or "")
        if tensor is not None and tensor.is_floating_point() == (entry.role == "indices"):
            wanted = "integers" if entry.role == "indices" else "floats"
            problems.append(f"wrong type: {name} is {tensor.dtype}, but must hold {wanted}")
        elif tensor is not None and twin is not None and not tensor.equal(twin.to(tensor.dtype)):
            problems.append(f"untied: {name} differs from {entry.tied_to}")
    return problems
