"""The arguments that several commands take."""

from collections.abc import Iterable
from typing import Annotated

import typer

from conformance.harness.outcomes import CannotGrade, suggestion
from conformance.harness.plan import matches
from spec.architecture import Architecture, all_clauses, architectures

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


def architecture(name: str) -> Architecture:
    if name not in architectures():
        known = ", ".join(architectures())
        raise CannotGrade(
            f"there is no spec {name!r}{suggestion(name, architectures())}: try {known}"
        )
    return architectures()[name]


def require_clauses(patterns: Iterable[str]) -> None:
    for pattern in patterns:
        if not any(matches(clause, pattern) for clause in all_clauses()):
            raise CannotGrade(
                f"no clause matches {pattern!r}{suggestion(pattern, all_clauses())}; "
                "`seqconform clauses` lists them"
            )
