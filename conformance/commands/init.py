"""seqconform init"""

import shlex
from pathlib import Path
from typing import Annotated, Literal

import jinja2
import typer

from conformance.commands import options
from conformance.harness import plugins
from conformance.harness.outcomes import CannotGrade, suggestion
from conformance.harness.unknown import why_unknown
from conformance.report.terminal import say
from spec.architecture import all_operations

Framework = Literal["torch", "numpy", "jax"]


def init(
    operations: Annotated[
        list[str], typer.Argument(metavar="OPERATION...", help="`seqconform clauses` names them.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The new file.")] = Path("adapter.py"),
    framework: Annotated[Framework, typer.Option(help="The arrays that it receives.")] = "torch",
    spec: options.Folders = None,
) -> None:
    """Write a commented adapter to fill in."""
    for each in spec or ():
        plugins.find(each)
    known = all_operations()
    for name in operations:
        if name not in known:
            raise CannotGrade(
                f"there is no operation {name!r}{suggestion(name, known)}. These exist:\n  "
                + "\n  ".join(known)
                + why_unknown(name)
            )
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("conformance.commands"), trim_blocks=True, lstrip_blocks=True
    )
    chosen = [known[name] for name in dict.fromkeys(operations)]
    text = templates.get_template("adapter.py.jinja").render(operations=chosen, framework=framework)
    try:
        with out.open("x", encoding="utf-8") as file:
            file.write(text + "\n")
    except OSError as error:
        raise CannotGrade(
            f"cannot create {out}: {error.strerror}; choose another with --out"
        ) from None
    command = ["seqconform", "grade", str(out), *(f"--spec={each}" for each in spec or ())]
    say(f"Wrote {out}. Fill it in, then run: {shlex.join(command)}")
