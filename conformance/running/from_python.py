"""Grading from a program."""

import contextlib
import sys
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from seqconform.conformance.core.errors import CannotGrade
from seqconform.conformance.core.files import explain
from seqconform.conformance.core.plan import Plan
from seqconform.conformance.core.results import Report
from seqconform.conformance.report.store import ReportFolder
from seqconform.conformance.running.jobs import grade_all
from seqconform.conformance.running.options import Options, plan_of, require_a_verdict
from seqconform.conformance.suites.catalog import Catalog


def options_of(impl: str | Path | None, options: dict[str, Any]) -> Options:
    if not isinstance(impl, str | Path | None):
        raise CannotGrade(
            "an adapter runs in a process of its own, so give the path of its file or the name of "
            f"its module, not a {type(impl).__name__}"
        )
    try:
        return Options.model_validate({"impl": impl, **options})
    except ValidationError as error:
        raise CannotGrade("; ".join(explain(error, Options))) from None


def planned(options: Options, out: Path | None = None) -> tuple[Catalog, Plan]:
    if "_seqconform_worker" in sys.modules:
        raise CannotGrade(
            'an adapter that grades itself must do so under `if __name__ == "__main__"`'
        )
    # The adapter finds whatever its caller would, as through pytest's `pythonpath`.
    path = tuple(str(Path(each).absolute()) for each in sys.path)
    catalog = Catalog(options.spec)
    return catalog, plan_of(catalog, options, out).model_copy(update={"import_path": path})


def grade(
    impl: str | Path | None = None, *, out: str | Path | None = None, **options: Any
) -> Report:
    """As `seqconform grade`, with its options by name. It prints nothing, and writes only to `out`.

    The report is true only if the command would exit with 0. Where that would exit with 2,
    this raises CannotGrade.
    """
    catalog, plan = planned(options_of(impl, options), None if out is None else Path(out))
    with contextlib.nullcontext() if out is None else ReportFolder(Path(out)) as folder:
        report = grade_all(catalog, plan, folder)
    if not report.complete and not report.problems:
        raise KeyboardInterrupt
    require_a_verdict(report)
    return report
