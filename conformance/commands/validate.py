"""seqconform validate"""

import warnings
from pathlib import Path
from typing import Annotated

import typer

from seqconform.conformance.checkpoints.validation import Invalid, fit, read_config, validity
from seqconform.conformance.commands import options
from seqconform.conformance.report.terminal import say


def validate(
    arch: Annotated[str, typer.Argument(metavar="ARCH", help="A spec's name, or its folder.")],
    config: Annotated[Path, typer.Option(metavar="FILE", help="A .json or .toml config.")],
    weights: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="A checkpoint, the index of its shards, or its folder."),
    ] = None,
) -> None:
    """Check a config, and a checkpoint against it, without running a model.

    Exit status: 0 if they are valid, 1 if not, 2 if a file is empty or cannot be read.
    """
    catalog = options.catalog_of([arch])
    architecture = catalog.called(catalog.named[0])
    try:
        with warnings.catch_warnings(record=True, action="always") as warned:
            parsed = read_config(architecture, config)
        for warning in warned:
            say(f"warning: {warning.message}", "yellow")
        say(validity(architecture, parsed, config), "green")
        if weights:
            fit(architecture, weights, parsed)
            say(f"{weights} fits it.", "green")
    except Invalid as invalid:
        say(str(invalid), "red")
        raise typer.Exit(1) from None
