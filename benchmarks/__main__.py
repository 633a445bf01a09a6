"""The command line of the benchmark."""

import gc
import os
import platform
import re
from enum import StrEnum
from fnmatch import fnmatchcase
from importlib import metadata
from pathlib import Path
from typing import Annotated

import torch
import typer

from benchmarks import runtimes
from benchmarks.case import Setup
from benchmarks.catalog import CASES, CLAIMS, FLOOR_LIMITS, GPU_CASES, GRADER_CLAIMS
from benchmarks.markdown import render
from benchmarks.results import Report
from benchmarks.runner import against_floor, run_case
from benchmarks.scans import AUTHORS
from benchmarks.timing import Stopwatch
from seqconform.impls.third_party.prizma_authors import CheckoutError, import_authors

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


class Device(StrEnum):
    CPU = "cpu"
    CUDA = "cuda"


def _hardware(setup: Setup, threads: int) -> str:
    cpuinfo = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.+)", cpuinfo.read_text() if cpuinfo.exists() else "")
    name = names[0] if names else platform.machine()
    cpu = f"{name} with {torch.backends.cpu.get_cpu_capability()}, {threads} threads"
    return f"{torch.cuda.get_device_name(setup.device)}; {cpu}" if setup.on_gpu else cpu


def _versions(setup: Setup) -> dict[str, str]:
    packages = ["torch", "transformers", *(["triton", "fla-core"] if setup.on_gpu else [])]
    packages += [runtimes.PACKAGES[name][0] for name in setup.runtimes]
    try:
        return {package: metadata.version(package) for package in packages}
    except metadata.PackageNotFoundError as error:
        raise typer.BadParameter(f"the benchmark needs the package {error.name}") from None


def _find_authors(checkout: Path) -> None:
    os.environ["PRIZMA_CHECKOUT"] = str(checkout)
    try:
        import_authors()
    except CheckoutError as error:
        raise typer.BadParameter(str(error), param_hint="--authors") from None


def _choose(known: list[str], globs: list[str]) -> list[str]:
    """The names that match, in the order of the globs."""
    names = []
    for glob in globs:
        if not (found := [name for name in known if fnmatchcase(name, glob)]):
            message = f"{glob!r} matches none of {', '.join(known)}"
            raise typer.BadParameter(message, param_hint="--only")
        names += found
    return list(dict.fromkeys(names))


@app.command()
def main(
    out: Annotated[
        Path, typer.Option(file_okay=False, help="The folder for bench.json and bench.md.")
    ] = Path("reports/bench"),
    only: Annotated[
        list[str] | None, typer.Option(help="Run the names that match this glob. Repeatable.")
    ] = None,
    authors: Annotated[
        Path | None,
        typer.Option(envvar="PRIZMA_CHECKOUT", help="A checkout of the Prizma authors' code."),
    ] = None,
    device: Device = Device.CPU,
    smoke: Annotated[
        bool, typer.Option("--smoke", help="Tiny sizes, to see that it runs.")
    ] = False,
) -> None:
    """Time `compiled` beside its peers, and the grader. Exits with 1 if any outputs disagree."""
    cases = CASES | GPU_CASES if device is Device.CUDA else CASES
    claims = CLAIMS if device is Device.CUDA else CLAIMS | GRADER_CLAIMS
    names = _choose([*cases, *claims], only or ["*"])
    if device is Device.CUDA and not torch.cuda.is_available():
        raise typer.BadParameter("torch finds no CUDA device", param_hint="--device")
    if authors:
        _find_authors(authors)

    wanted = tuple(runtimes.PACKAGES) if device is Device.CPU else ()
    installed = tuple(filter(runtimes.is_installed, wanted))
    absent = tuple(name for name in wanted if name not in installed)
    if not authors:
        absent = (AUTHORS, *absent)
    setup = Setup(torch.device(device.value), authors is not None, smoke, installed)
    most = torch.get_num_threads()
    threads = (most,) if setup.on_gpu else tuple(sorted({1, max(most // 2, 1), most}))
    watch = Stopwatch(setup.device, threads, *((1, 0.0) if smoke else ()))
    report = Report(
        hardware=_hardware(setup, most),
        versions=_versions(setup),
        smoke=smoke,
        rounds=watch.rounds,
        absent=absent,
    )
    out.mkdir(parents=True, exist_ok=True)
    for name in names:
        typer.echo(name, err=True)
        gc.collect()
        torch.manual_seed(0)
        if name in cases:
            case = run_case(name, cases[name](setup), watch)
            added: dict[str, object] = {"cases": (*report.cases, case)}
            if name in FLOOR_LIMITS and not setup.on_gpu:
                added["claims"] = (*report.claims, against_floor(case, FLOOR_LIMITS[name]))
        else:
            added = {"claims": (*report.claims, *claims[name](name, setup, watch))}
        torch.set_num_threads(most)
        # After each one, so that a crash keeps what came before it.
        report = report.model_copy(update=added)
        (out / "bench.json").write_text(report.model_dump_json(indent=2), encoding="utf-8")
        (out / "bench.md").write_text(render(report), encoding="utf-8")
    typer.echo(render(report))
    if any(case.disagreements for case in report.cases):
        raise typer.Exit(1)


if __name__ == "__main__":
    app()
