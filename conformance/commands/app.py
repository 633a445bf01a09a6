"""The `seqconform` command."""

import functools
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated, Any

import typer

from seqconform.conformance.checks import plugins
from seqconform.conformance.commands.check import check
from seqconform.conformance.commands.clauses import clauses
from seqconform.conformance.commands.compare import compare
from seqconform.conformance.commands.grade import grade
from seqconform.conformance.commands.init import init
from seqconform.conformance.commands.replay import replay
from seqconform.conformance.commands.validate import validate
from seqconform.conformance.commands.vectors import vectors
from seqconform.conformance.core.errors import CannotGrade
from seqconform.conformance.core.unknown import broken_specs
from seqconform.conformance.report.terminal import say

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _print_version(asked: bool) -> None:
    if asked:
        say(f"seqconform {version('seqconform')}")
        raise typer.Exit


@app.callback()
def _main(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Find out whether a kernel, a port or a rewrite of a sequence model is still that model."""


def _with_short_errors(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        plugins.load_installed()
        for problem in broken_specs.values():
            say(f"warning: {problem}", "yellow", error=True)
        try:
            command(**arguments)
        except CannotGrade as error:
            say(f"seqconform: {error}", "red", error=True)
            raise typer.Exit(2) from None

    return run


for each in (grade, init, clauses, replay, vectors, check, compare, validate):
    app.command()(_with_short_errors(each))
