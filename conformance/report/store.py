"""A report's folder: written in every format without loss to the user, and read back."""

import contextlib
import itertools
from pathlib import Path
from typing import Self

from pydantic import ValidationError

from seqconform.conformance.core import ownership
from seqconform.conformance.core.errors import CannotGrade
from seqconform.conformance.core.files import read_text, refusal, write_atomically, write_together
from seqconform.conformance.core.results import Report, Result
from seqconform.conformance.report import junit, markdown, pages
from seqconform.conformance.report.unstamped import has_our_form
from seqconform.conformance.worker.wire import map_leaves

UNFINISHED = "unfinished"
_JSON, _JUNIT, _CASES, _NOTICE = "report.json", "junit.xml", "cases", "README.md"
_RENDERERS = {
    "report.md": markdown.render,
    "report.html": lambda report: pages.render_html({report.implementation.name: report}),
    _JUNIT: junit.render,
    "badge.svg": pages.render_badge,
}
_SUPERSEDED = (
    "The latest run has not finished, or graded nothing. The results in junit.xml and the report "
    f"beside it are from the run of {{}}. What the latest run found is in {UNFINISHED}/."
)


class ReportFolder:
    """One run's hold on its folder. Entering it refuses whatever would stand in the run's way.

    A finished report is replaced only by another. Until then this run's files go to `unfinished/`,
    and the old junit.xml gains an error that says so, since CI reads that file on its own.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.location = path  # where this run's report lies now
        self._saved: list[str] = []  # relative to `location`

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            stack.enter_context(ownership.locked(self.path))
            unfinished = self.path / UNFINISHED
            earlier = _require_ours(self.path)
            ownership.require_plain_folder(unfinished)
            if not is_superseded(self.path):  # then whatever is there, the user put it there
                for name in (_NOTICE, _JSON):
                    ownership.require_writable(unfinished / name, lambda _: False)
            _require_ours(unfinished)
            _clear(unfinished)
            if earlier is not None and _is_finished(earlier):
                self.location = unfinished
                self._supersede(earlier)
            else:
                _clear(self.path)
            self._lock = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.close()

    def save_case(self, name: str, content: bytes | str) -> str:
        """Save a case, or a script as text. Return its path, relative to the report.

        If a file of the user's has that name, as an edited script does, it gets a number.
        """
        wanted = Path(_CASES, name)
        numbered = (wanted.with_stem(f"{wanted.stem}-{number}") for number in itertools.count(2))
        file = next(
            each
            for each in itertools.chain([wanted], numbered)
            if all(
                ownership.may_write(x / each, _is_attachment) for x in (self.path, self.location)
            )
        )
        if isinstance(content, str):
            content = ownership.stamped(file.name, content)
        write_atomically(self.location / file, content)
        if str(file) not in self._saved:
            self._saved.append(str(file))
        return str(file)

    def write(self, report: Report) -> Report:
        """Return it as it was stored: its commands name its cases where they now lie."""
        if self.location != self.path and _is_finished(report):
            self._publish(report)
            return report
        if self.location != self.path:
            results = tuple(map(self._with_unfinished_paths, report.results))
            report = report.model_copy(update={"results": results})
        write_report(report, self.location)
        return report

    def _supersede(self, earlier: Report) -> None:
        notice = _SUPERSEDED.format(earlier.run.started)
        warned = earlier.model_copy(update={"problems": (*earlier.problems, notice)})
        texts = {self.location / _NOTICE: notice, self.path / _JUNIT: junit.render(warned)}
        write_together({path: ownership.stamped(path.name, text) for path, text in texts.items()})

    def _publish(self, report: Report) -> None:
        stale = set(_attachments(self.path)) - {self.path / file for file in self._saved}
        write_report(report, self.path)
        for file in self._saved:
            (self.path / _CASES).mkdir(exist_ok=True)
            (self.location / file).replace(self.path / file)
        for path in stale:
            path.unlink()
        ownership.remove_if_empty(self.path / _CASES)
        _clear(self.location)
        self.location = self.path

    def _with_unfinished_paths(self, result: Result) -> Result:
        published, kept = f"{self.path / _CASES}/", f"{self.location / _CASES}/"
        commands = tuple(each.replace(published, kept) for each in result.reproduce)
        return result.model_copy(update={"reproduce": commands})


def read_report(path: Path) -> Report:
    """`path` is a report.json or its folder."""
    file = path / _JSON if path.is_dir() else path
    try:
        return Report.model_validate_json(read_text(file, ownership.LARGEST_TEXT))
    except ValidationError as error:
        raise refusal(file, error, Report, "report") from None


def require_free_for_a_page(file: Path) -> None:
    """Only an earlier page that stands on its own may be replaced by one."""
    if file.name in (_JSON, *_RENDERERS) and _report_in(file.parent):
        raise CannotGrade(f"{file} belongs to the report in its folder; choose another --html")

    def is_a_page(file: Path) -> bool:
        is_html = ownership.text_of(file).lstrip().startswith("<!doctype html>")
        return is_html and (ownership.is_stamped(file) or has_our_form(file))

    ownership.require_writable(file, is_a_page, "--html")


def is_superseded(path: Path) -> bool:
    """Whether a later run into the folder of this report.json, or this folder, has not finished."""
    folder = path.parent if path.name == _JSON else path
    return ownership.is_stamped(folder / UNFINISHED / _NOTICE)


def _is_finished(report: Report) -> bool:
    return report.complete and report.exit_status != 2


def write_report(report: Report, folder: Path) -> None:
    """The five files alone. A run goes through ReportFolder."""
    files = {name: ownership.stamped(name, render(report)) for name, render in _RENDERERS.items()}
    encodable = Report.model_validate(map_leaves(_without_surrogates, report.model_dump()))
    files[_JSON] = encodable.model_dump_json(indent=1) + "\n"
    _require_ours(folder)  # the user may have put something there since the run began
    write_together({folder / name: content for name, content in files.items()})


def _without_surrogates(value: object) -> object:
    """They stand for the bytes of a file's name that are not text in the user's locale."""
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


def _report_in(folder: Path) -> Report | None:
    with contextlib.suppress(CannotGrade):
        return read_report(folder / _JSON) if (folder / _JSON).is_file() else None
    return None


def _require_ours(folder: Path) -> Report | None:
    """Return the report that is there."""
    report = _report_in(folder)
    ownership.require_writable(folder / _JSON, lambda _: report is not None)
    # Beside files that have their checksums, one that lacks it has been edited.
    stamped = {name for name in _RENDERERS if ownership.is_stamped(folder / name)}
    of_an_early_release = report is not None and stamped <= {_JUNIT}

    def is_ours(file: Path) -> bool:
        return file.name in stamped or (of_an_early_release and has_our_form(file))

    for name in _RENDERERS:
        ownership.require_writable(folder / name, is_ours)
    ownership.require_plain_folder(folder / _CASES)
    return report


def _is_attachment(file: Path) -> bool:
    return ownership.has_metadata(file, ownership.CASE_KEY) or ownership.is_stamped(file)


def _attachments(folder: Path) -> list[Path]:
    """Those of the report that is there. A case that it does not name was kept by the user."""
    report = _report_in(folder)
    examples = (each.counterexample for each in (() if report is None else report.results))
    named = {folder / each.file for each in examples if each and each.file}
    return [
        file
        for file in folder.glob(f"{_CASES}/*")
        if ownership.may_write(file, _is_attachment if file in named else ownership.is_stamped)
    ]


def _clear(folder: Path) -> None:
    """Remove an unfinished report, once `_require_ours` has passed its folder."""
    for file in [*_attachments(folder), *(folder / name for name in (*_RENDERERS, _JSON))]:
        file.unlink(missing_ok=True)
    ownership.remove_if_empty(folder / _CASES)
    if ownership.is_stamped(folder / _NOTICE):
        (folder / _NOTICE).unlink()
        ownership.remove_if_empty(folder)
