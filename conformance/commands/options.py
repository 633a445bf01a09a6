"""The arguments that several commands take."""

import re
from pathlib import Path
from typing import Annotated

import typer

from seqconform.conformance.report.terminal import say
from seqconform.conformance.suites.catalog import Catalog

Impl = Annotated[
    str | None,
    typer.Argument(
        metavar="IMPL",
        help="reference, compiled, transformers, mlx-lm, a module or a .py file, with :attribute "
        "if needed.",
    ),
]
Command = Annotated[
    str | None,
    typer.Option(metavar="TEXT", help="In place of IMPL: a program that speaks the protocol."),
]
Model = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="For transformers or mlx-lm: a model type, folder or hub id."
    ),
]
TrustRemoteCode = Annotated[
    bool, typer.Option("--trust-remote-code", help="Run the code that comes with that model.")
]
Clauses = Annotated[
    list[str] | None,
    typer.Option(metavar="PATTERN", help="A clause id, its leading parts, or a glob. Repeatable."),
]
Python = Annotated[
    str | None,
    typer.Option(metavar="PATH", help="Run the adapter with this interpreter. It needs NumPy."),
]
Device = Annotated[
    str, typer.Option(help="Where it computes: cpu, cuda, cuda:N, or metal for MLX.")
]
Folders = Annotated[
    list[str] | None,
    typer.Option("--spec", metavar="FOLDER", help="Load a spec that is not installed. Repeatable."),
]


def catalog_of(specs: list[str] | None) -> Catalog:
    catalog = Catalog(specs)
    for problem in catalog.broken.values():
        say(f"warning: {problem}", "yellow", error=True)
    return catalog


def default_out(graded: str, model: str | None = None) -> Path:
    parts = [Path(graded).name.replace(".py", ""), *([Path(model).name] if model else [])]
    name = re.sub(r"[^\w.-]+|^\.*$", "-", "-".join(parts))
    return Path("reports", name[:100])
