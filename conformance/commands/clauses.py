"""seqconform clauses"""

import itertools
import textwrap
from typing import Annotated

import typer

from seqconform.conformance.commands import options
from seqconform.conformance.core.plan import Plan
from seqconform.conformance.core.results import Level
from seqconform.conformance.report.terminal import say
from seqconform.conformance.running.options import (
    require_clauses,
)
from seqconform.conformance.suites.catalog import Catalog
from seqconform.spec.clause import BASES, UNLISTED, Clause, Reading
from seqconform.spec.operation import Signature


def clauses(
    patterns: Annotated[
        list[str] | None,
        typer.Argument(metavar="[PATTERN]...", help="A clause id, its leading parts, or a glob."),
    ] = None,
    spec: Annotated[
        list[str] | None, typer.Option(metavar="NAME|FOLDER", help="List this spec only.")
    ] = None,
    level: Annotated[
        Level, typer.Option(help="document leaves out our readings and our protocol.")
    ] = "reading",
) -> None:
    """List the clauses, or explain one."""
    catalog = options.catalog_of(spec)
    require_clauses(catalog, patterns or ())
    plan = Plan(target="", specs=tuple(catalog.named), clauses=tuple(patterns or ()), level=level)
    chosen = list(filter(plan.selects, catalog.clauses.values()))
    if len(chosen) == 1:
        return _explain(catalog, chosen[0])
    width = max((len(clause.id) for clause in chosen), default=0)
    for operations, group in itertools.groupby(chosen, lambda clause: clause.operations):
        say(f"With {' and '.join(operations)}", "bold")
        for clause in group:
            say(f"  {clause.id:{width}}  {clause.basis:8}  {clause.text}")
    say(f"\n{len(chosen)} clauses. `seqconform clauses ID` explains one.")


def _explain(catalog: Catalog, clause: Clause) -> None:
    say(clause.id, "bold")
    say(textwrap.fill(clause.text, 100))
    say(f"\nBasis: {clause.basis}; {BASES[clause.basis]}\nSection: {clause.section}")
    if clause.reason:
        say(textwrap.fill(f"Reason: {clause.reason}", 100))
    if clause.reading and clause.basis == "reading":
        _show_choices(catalog.readings[clause.reading])
    if not clause.needs_weights:
        say("A model that cannot load our weights is graded on it too.")
    for name in clause.operations:
        operation = catalog.operations[name]
        for signature in (operation, *operation.methods):
            _show_signature(signature)


def _show_choices(reading: Reading) -> None:
    if reading.field:
        return say(f"An adapter with one fixed choice declares {reading.field} in SUPPORTS.")
    say(f'An adapter that chooses otherwise sets READINGS["{reading.id}"] to one of:')
    for name, text in (reading.others | {UNLISTED: "Any choice that is not listed."}).items():
        say(f'  "{name}": {text}')


def _show_signature(signature: Signature) -> None:
    say(f"\n{signature.call_text}", "bold")
    say(textwrap.indent("\n".join(signature.manual(96)), "  "))
