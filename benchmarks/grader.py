"""The grader's own time: `seqconform grade` with its default options, from start to exit."""

import random
import re
import statistics
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from time import perf_counter

from benchmarks.case import Setup
from benchmarks.results import Claim
from benchmarks.timing import Stopwatch
from evidence.catalog import entries
from evidence.catch_rate import PACKAGE, plan_of

_ROOT = Path(__file__).parents[1]
_REPORTS = _ROOT / "reports/grader"
_RED_LINE = re.compile(r"^\[\d+/\d+\] \S+ (FAIL|ERROR|INCONCLUSIVE)")
_SCAN_ROUNDS, _SAMPLED_MUTANTS = 3, 15
_SMOKE = ("--profile=quick", "--clause=*.inputs-unchanged", "--exclude=*.model.*")


def _command(name: str, arguments: Sequence[str]) -> list[str]:
    return [sys.executable, "-m", "seqconform", "grade", f"--out={_REPORTS / name}", *arguments]


def _whole_run(
    name: str, title: str, limit: float, arguments: Sequence[str], setup: Setup, rounds: int = 1
) -> list[Claim]:
    """A run that does not pass has no time."""
    times = []
    for _ in range(1 if setup.smoke else rounds):
        command = _command(name, [*arguments, *(_SMOKE if setup.smoke else ())])
        started = perf_counter()
        subprocess.run(command, cwd=_ROOT, check=True, stdout=sys.stderr)
        times.append(perf_counter() - started)
    detail = f"{min(times):.1f} to {max(times):.1f} by round" if times[1:] else "one run"
    measured = statistics.median(times)
    return [Claim(name=name, title=title, measured=measured, limit=limit, unit=" s", detail=detail)]


def of_the_tutorials_scan(name: str, setup: Setup, watch: Stopwatch) -> list[Claim]:
    tutorial, adapter = (_ROOT / "docs/tutorial.md").read_text("utf-8"), _REPORTS / "my_scan.py"
    _REPORTS.mkdir(parents=True, exist_ok=True)
    adapter.write_text(re.findall(r"```python\n(.*?)```", tutorial, re.DOTALL)[0], "utf-8")
    return _whole_run(name, "the tutorial's scan", 10, [str(adapter)], setup, _SCAN_ROUNDS)


def of_large_heads(name: str, setup: Setup, watch: Stopwatch) -> list[Claim]:
    arguments = ["evidence.variants:gdn_one_model", "--exclude=gdn.packed-scan"]
    title = "a `gdn.scan` of only 16 key and 32 value heads of 128"
    return _whole_run(name, title, 60, arguments, setup)


def of_reference(name: str, setup: Setup, watch: Stopwatch) -> list[Claim]:
    arguments = ["reference", "--spec=prisme", "--spec=prizma", "--spec=thretnet"]
    return _whole_run(name, "`reference`, on the three models' specs", 240, arguments, setup)


def first_red_line(mutant: str, patience: float) -> float:
    """Seconds until it is printed. A run that is still green after `patience` counts as that."""
    plan = plan_of(mutant, 0, "float32")
    command = _command("first-red", [plan.target, f"--dtype={plan.dtype}"])
    started = perf_counter()
    with subprocess.Popen(
        command, cwd=_ROOT, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        assert process.stderr
        for line in process.stderr:  # a green run prints one every few seconds
            if _RED_LINE.match(line) or perf_counter() - started > patience:
                seconds = min(perf_counter() - started, patience)
                process.terminate()
                return seconds
    return patience


def to_the_first_red_line(name: str, setup: Setup, watch: Stopwatch) -> list[Claim]:
    """A mutant counts as a model's if all that it offers is the model."""
    mutants = [each for each in entries(PACKAGE).values() if not each.deep]
    random.Random(0).shuffle(mutants)
    claims = []
    for kind, limit in (("kernel", 5), ("model", 20)):
        of_the_kind = (
            each.name
            for each in mutants
            if all(x.endswith(".model") for x in each.build()) == (kind == "model")
        )
        count = 1 if setup.smoke else _SAMPLED_MUTANTS
        times = [first_red_line(next(of_the_kind), 1.5 * limit) for _ in range(count)]
        within = sum(each <= limit for each in times)
        claims.append(
            Claim(
                name=name,
                title=f"a faulty {kind}: the median time to the first red line",
                measured=statistics.median(times),
                limit=limit,
                unit=" s",
                detail=f"{within} of {count} random mutants are within the limit",
            )
        )
    return claims
