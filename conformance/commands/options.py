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
        help="reference, compiled, a module or a .py file, with :attribute if needed.",
    ),
]
Command = Annotated[
    str | None,
    typer.Option(metavar="TEXT", help="In place of IMPL: a program that speaks the protocol."),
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


def default_out(graded: str) -> Path:
    name = re.sub(r"[^\w.-]+|^\.*$", "-", Path(graded).name.replace(".py", ""))
    return Path("reports", name[:100])
