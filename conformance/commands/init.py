"""seqconform init"""

import shlex
from pathlib import Path
from typing import Annotated, Literal

import jinja2
import typer

from conformance.harness.outcomes import CannotGrade, suggestion
from conformance.report.terminal import say
from spec.architecture import all_operations

Framework = Literal["torch", "numpy"]


def init(
    operations: Annotated[
        list[str], typer.Argument(metavar="OPERATION...", help="For example prizma.delta_scan.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The new file.")] = Path("adapter.py"),
    framework: Annotated[Framework, typer.Option(help="The arrays that it receives.")] = "torch",
) -> None:
    """Write a commented adapter to fill in."""
    known = all_operations()
    for name in operations:
        if name not in known:
            raise CannotGrade(
                f"there is no operation {name!r}{suggestion(name, known)}. These exist:\n  "
                + "\n  ".join(known)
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
    say(f"Wrote {out}. Fill it in, then run: seqconform grade {shlex.quote(str(out))}")
