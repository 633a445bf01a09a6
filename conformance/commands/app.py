"""The `seqconform` command."""

import functools
import sys
import traceback
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated, Any

import typer

from seqconform.conformance.commands import streams
from seqconform.conformance.commands.check import check
from seqconform.conformance.commands.clauses import clauses
from seqconform.conformance.commands.compare import compare
from seqconform.conformance.commands.grade import grade
from seqconform.conformance.commands.init import init
from seqconform.conformance.commands.replay import replay
from seqconform.conformance.commands.validate import validate
from seqconform.conformance.commands.vectors import vectors
from seqconform.conformance.core.errors import CannotGrade
from seqconform.conformance.report.terminal import say
from seqconform.conformance.worker.tuning import tune_this_process


class _Program(typer.Typer):
    def __call__(self, *arguments: Any, **options: Any) -> Any:
        streams.make_unfailing()
        tune_this_process()
        try:
            return super().__call__(*arguments, **options)
        except Exception:  # Python would exit with 1, which is a verdict
            say(traceback.format_exc(), error=True)
            say(
                "seqconform: this error was not expected, so there is no verdict", "red", error=True
            )
            sys.exit(2)


app = _Program(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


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
        try:
            command(**arguments)
        except CannotGrade as error:
            say(f"seqconform: {error}", "red", error=True)
            raise typer.Exit(2) from None
        except SystemExit as error:  # from the user's code: the commands raise typer.Exit
            raise RuntimeError(f"something called sys.exit({error.code!r})") from error

    return run


for each in (grade, init, clauses, replay, vectors, check, compare, validate):
    app.command()(_with_short_errors(each))
