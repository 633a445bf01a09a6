"""`python -m benchmarks.gpu` grades and benchmarks on a GPU, and stops within ten minutes.

It has not run on a GPU, so whether all of the work fits is unknown. What does not fit is stopped
and named, and a second run gets further, since the compilers' caches last.

Compiling takes most of the time, and needs only the CPU. So the gradings first run side by side,
together with a smoke run of each group of cases, which fills those caches. The benchmark then has
the GPU to itself.
"""

import contextlib
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from time import monotonic

import psutil
import torch

COMPILING_SECONDS, ALL_SECONDS = 290.0, 580.0
PASSED, OUT_OF_TIME = "passed", "out of time"

_SCANS = "tests/gpu/scan_adapter.py"
_CHUNKED = ("--clause=prizma.delta-scan", "--clause=prizma.product-scan")
GRADINGS = {
    "compiled-engine": ("seqconform.impls.compiled.engine_adapter", "--jobs=3"),
    "scans-float32": (_SCANS,),
    "scans-bfloat16": (_SCANS, "--dtype=bfloat16", *_CHUNKED),
    "scans-tf32": (_SCANS, "--dtype=tf32", *_CHUNKED),
}
# The cases of a group share their binaries.
GROUPS = (
    ("prizma.scan-batch", "prizma.scan-batch-backward"),
    ("prizma.scan-long", "prizma.scan-long-backward"),
    ("prizma.scan", "prizma.scan-backward"),
    *((f"{model}.train", f"{model}.decode") for model in ("prizma", "prisme", "thretnet")),
)

Command = Sequence[str | Path]


def _finish(process: psutil.Popen, deadline: float) -> str:
    try:
        status = process.wait(max(deadline - monotonic(), 0))
    except psutil.TimeoutExpired:
        return OUT_OF_TIME
    return f"failed with status {status}" if status else PASSED


def _stop(process: psutil.Popen) -> None:
    """With its descendants, since the grader's workers have process groups of their own."""
    if process.poll() is None:
        for each in (*process.children(recursive=True), process):
            with contextlib.suppress(psutil.NoSuchProcess):
                each.kill()
        process.wait()


def run_together(
    commands: Mapping[str, Command], deadline: float, logs: Path, **variables: str
) -> dict[str, str]:
    """Each command's outcome. None of them is left running."""
    started = {}
    with contextlib.ExitStack() as stack:
        for name, command in commands.items():
            log = stack.enter_context((logs / f"{name}.log").open("wb"))
            started[name] = psutil.Popen(
                command, stdout=log, stderr=subprocess.STDOUT, env=os.environ | variables
            )
            stack.callback(_stop, started[name])
        return {name: _finish(process, deadline) for name, process in started.items()}


def _benchmark(cases: Sequence[str], device: str, out: Path, *options: str) -> Command:
    chosen = (f"--only={name}" for name in cases)
    return (sys.executable, "-m", "benchmarks", "--device", device, "--out", out, *chosen, *options)


def grade_and_benchmark(device: str, out: Path, *options: str) -> dict[str, str]:
    """The outcome of each grading, and of the benchmark, which takes `options`."""
    start = monotonic()
    out.mkdir(parents=True, exist_ok=True)
    (out / "bench" / "bench.md").unlink(missing_ok=True)
    grade = (sys.executable, "-m", "seqconform", "grade", "--profile=quick", "--device", device)
    commands: dict[str, Command] = {
        name: (*grade, "--timeout", str(COMPILING_SECONDS), "--out", out / name, *arguments)
        for name, arguments in GRADINGS.items()
    }
    for cases in GROUPS:
        name = f"warm-up-{cases[0]}"
        commands[name] = _benchmark(cases, device, out / name, "--smoke")
    # fla-core must not keep the tiles that it chooses on a busy GPU and at small sizes.
    outcomes = run_together(commands, start + COMPILING_SECONDS, out, FLA_CACHE_RESULTS="0")
    bench = _benchmark(
        [name for cases in GROUPS for name in cases], device, out / "bench", *options
    )
    timed = run_together({"bench": bench}, start + ALL_SECONDS, out)
    return {name: outcomes[name] for name in GRADINGS} | timed


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit(f"this needs an NVIDIA GPU, and torch {torch.__version__} finds none")
    out = Path("reports/gpu")
    print(f"Grading and benchmarking for at most {ALL_SECONDS:.0f} s, into {out}", flush=True)
    outcomes = grade_and_benchmark("cuda", out, *sys.argv[1:])
    if (page := out / "bench" / "bench.md").exists():
        print(page.read_text("utf-8"))
    for name, outcome in outcomes.items():
        print(f"{name}: {outcome}; see {out / name}.log")
    sys.exit(any(outcome != PASSED for outcome in outcomes.values()))


if __name__ == "__main__":
    main()
