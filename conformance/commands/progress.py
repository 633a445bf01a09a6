"""What `grade` prints while it runs."""

import sys
import time

from rich import progress
from rich.console import Console

from seqconform.conformance.core.results import Result, Status
from seqconform.conformance.report import terminal, wording
from seqconform.conformance.running.dealer import Listener

_LOG_EVERY_SECONDS = 5.0


class Progress(Listener):
    """A bar on a terminal, and in a log a line every few seconds. A failure is shown at once."""

    def __init__(self) -> None:
        self.shown: list[Result] = []
        self._console = Console(file=sys.stderr)
        self._bar = progress.Progress(
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.description}"),
            console=self._console,
            transient=True,
            disable=not self._console.is_interactive,
            redirect_stdout=False,
        )
        self._task = self._bar.add_task("")
        self._found: set[str] = set()
        self._logged = 0.0

    def started(self, clauses: int) -> None:
        self._bar.update(self._task, total=clauses)
        self._bar.start()

    def found(self, clause: str, status: Status, message: str) -> None:
        self._found.add(clause)
        gist = wording.printable(message).partition("\n")[0]
        self._log(f"{clause} {wording.STATUS[status]}: {gist}", "red")

    def graded(self, result: Result) -> None:
        self._bar.update(self._task, advance=1, description=result.clause)
        is_due = self._bar.disable and time.monotonic() - self._logged > _LOG_EVERY_SECONDS
        if (result.red or is_due) and result.clause not in self._found:
            self._log(f"{result.clause} {wording.STATUS[result.outcome]}")
        is_new = wording.likeness(result) not in map(wording.likeness, self.shown)
        if result.broke and not result.echo_of and is_new:
            self.shown.append(result)
            self.close()  # the bar would be drawn over it
            terminal.show_failure(result)
            self._bar.start()

    def close(self) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def _log(self, text: str, style: str | None = None) -> None:
        self._logged, (task,) = time.monotonic(), self._bar.tasks
        done = f"[{task.completed:.0f}/{task.total:.0f}]"
        self._console.out(done, text, style=style, highlight=False)
