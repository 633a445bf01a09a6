"""seqconform vectors"""

import math
import re
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import TypeAdapter, ValidationError
from typer import Option

from seqconform.conformance.adapters.protocol import SupportedSizes
from seqconform.conformance.commands import options
from seqconform.conformance.core.errors import CannotGrade, suggestion
from seqconform.conformance.core.files import MOST_DIGITS
from seqconform.conformance.core.ownership import locked
from seqconform.conformance.core.plan import Plan
from seqconform.conformance.core.results import Dtype
from seqconform.conformance.report.terminal import say
from seqconform.conformance.report.wording import counted
from seqconform.conformance.vectors.writing import earlier_files, make_vectors, write_vectors
from seqconform.spec.clause import UNLISTED

DEFAULT_MEGABYTES = 19.9


def vectors(
    operation: Annotated[str, typer.Argument(help="`seqconform clauses` names them.")],
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the vectors.")],
    dtype: Annotated[Dtype, Option(help="The precision that your code computes at.")] = "float32",
    supports: Annotated[
        str, Option(metavar="JSON", help='The sizes that it takes, as in {"K": [64, 128]}.')
    ] = "{}",
    reading: Annotated[
        list[str] | None, Option(metavar="ID=CHOICE", help="A choice that is not ours. Repeatable.")
    ] = None,
    seed: Annotated[int, Option(help="The same seed gives the same cases.")] = 0,
    max_size: Annotated[
        float, Option(metavar="MB", min=0.01, max=2000, help="The most that the set may take.")
    ] = DEFAULT_MEGABYTES,
    spec: options.Folders = None,
) -> None:
    """Write an operation's cases as files, with the results that they must give."""
    catalog = options.catalog_of(spec)
    if operation not in catalog.operations:
        hint = suggestion(operation, catalog.operations) + catalog.hint(operation)
        raise CannotGrade(f"there is no operation {operation!r}{hint}")
    if math.isnan(max_size) or abs(seed) >= 10**MOST_DIGITS:
        raise CannotGrade(
            f"--max-size must be a number, and --seed have at most {MOST_DIGITS} digits"
        )
    plan = Plan(target=operation, specs=(operation.partition(".")[0],), dtype=dtype, seed=seed)
    declared = _declared(operation, supports, reading)
    with locked(out):
        earlier_files(out)  # so that a folder in use is refused before the work
        manifest, files = make_vectors(catalog, plan, declared, int(max_size * 1e6))
        write_vectors(out, manifest, files)
    clauses = {x.clause or case.clause for case in manifest.cases for x in case.limits.values()}
    megabytes = sum(file.stat().st_size for file in out.iterdir()) / 1e6
    amount = f"{counted(len(files), 'case')} of {counted(len(clauses), 'clause')}"
    say(f"Wrote {out}: {amount}, {megabytes:.1f} MB.")
    command = ["seqconform", "check", str(out), "OUTPUTS", *(f"--spec={x}" for x in spec or ())]
    say("For each file, save your results as `outputs.NAME` in a file of the same name. Then run:")
    say(f"  {shlex.join(command)}")


def _declared(operation: str, supports: str, readings: list[str] | None) -> dict[str, Any]:
    try:
        sizes = TypeAdapter(SupportedSizes).validate_json(supports)
    except ValidationError:
        raise CannotGrade(
            '--supports is not JSON like {"K": [64, 128], "V": "K", '
            '"T": {"start": 1, "stop": 4097, "step": 1}}'
        ) from None
    if re.search(rf"\d{{{MOST_DIGITS + 1}}}", supports):
        raise CannotGrade(f"--supports holds a number of more than {MOST_DIGITS} digits")
    choices = dict(each.partition("=")[::2] for each in readings or ())
    if UNLISTED in choices.values():
        raise CannotGrade(f"there are no equations for the choice {UNLISTED!r}, and so no vectors")
    return {"supports": {operation: sizes} if sizes else {}, "readings": choices}
