"""seqconform init"""

import os
import shlex
from importlib import resources
from pathlib import Path
from typing import Annotated, Literal

import jinja2
import typer

from seqconform.conformance.commands import c_functions, options
from seqconform.conformance.core.errors import CannotGrade, suggestion
from seqconform.conformance.core.files import write_together
from seqconform.conformance.core.ownership import text_of
from seqconform.conformance.report.terminal import say

Framework = Literal["torch", "numpy", "jax"]
Language = Literal["python", "c"]
HEADER = "seqconform.h"


def init(
    operations: Annotated[
        list[str], typer.Argument(metavar="OPERATION...", help="`seqconform clauses` names them.")
    ],
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The new file.", show_default="adapter.py or adapter.c"),
    ] = None,
    framework: Annotated[
        Framework | None,
        typer.Option(help="The arrays that a Python adapter receives.", show_default="torch"),
    ] = None,
    spec: options.Folders = None,
    language: Annotated[Language, typer.Option(help=f"c also writes {HEADER}.")] = "python",
) -> None:
    """Write a commented adapter to fill in."""
    if framework and language == "c":
        raise CannotGrade("--framework is for Python adapters; leave it out with --language c")
    catalog = options.catalog_of(spec)
    known = catalog.operations
    for name in operations:
        if name not in known:
            raise CannotGrade(
                f"there is no operation {name!r}{suggestion(name, known)}. These exist:\n  "
                + "\n  ".join(known)
                + catalog.hint(name)
            )
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("seqconform.conformance.commands"),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    chosen = [known[name] for name in dict.fromkeys(operations)]
    specs = [f"--spec={each}" for each in spec or ()]
    if language == "python":
        out = out or Path("adapter.py")
        template = templates.get_template("adapter.py.jinja")
        _create({out: template.render(operations=chosen, framework=framework or "torch") + "\n"})
        grade = shlex.join(["seqconform", "grade", str(out), *specs])
        say(f"Wrote {out}. Fill it in, then run: {grade}")
        return
    out = out or Path("adapter.c")
    if out.suffix != ".c":
        raise CannotGrade(f"cc needs a name that ends in .c, not {out}; choose another with --out")
    template = templates.get_template("adapter.c.jinja")
    source = template.render(functions=list(c_functions.functions(catalog, chosen))) + "\n"
    _create({out: source, **_header_beside(out)})
    program = str(out.with_suffix("")) if out.is_absolute() else f"./{out.with_suffix('')}"
    say(f"Wrote {out}, with {HEADER} beside it. Fill it in, then run:")
    say("  " + shlex.join(["cc", "-O2", str(out), "-lm", "-o", program]))
    say("  " + shlex.join(["seqconform", "grade", "--command", shlex.quote(program), *specs]))


def _create(files: dict[Path, str]) -> None:
    """All of them or none. An adapter is the user's from the start, so none is ever replaced."""
    for path in filter(os.path.lexists, files):
        raise CannotGrade(f"cannot create {path}: File exists; choose another with --out")
    write_together(files)


def _header_beside(adapter: Path) -> dict[Path, str]:
    """Nothing, if this version's is there already."""
    ours = (resources.files(__package__) / "templates" / HEADER).read_text("utf-8")
    header = adapter.with_name(HEADER)
    if text_of(header) == ours:
        return {}
    if os.path.lexists(header):
        raise CannotGrade(
            f"cannot create {header}: it is there, and differs from this version's; move it away, "
            "or choose another folder with --out"
        )
    return {header: ours}
