"""The arguments that several commands take."""

from typing import Annotated

import typer

Impl = Annotated[
    str,
    typer.Argument(
        metavar="IMPL",
        help="reference, compiled, a module or a .py file, with :attribute if needed.",
    ),
]
Python = Annotated[
    str | None,
    typer.Option(metavar="PATH", help="Run the adapter with this interpreter. It needs NumPy."),
]
Device = Annotated[str, typer.Option(help="Where the adapter's tensors live: cpu, cuda or cuda:N.")]
Folders = Annotated[
    list[str] | None,
    typer.Option("--spec", metavar="FOLDER", help="Load a spec that is not installed. Repeatable."),
]
