"""Every task of the project. They share one environment, .nox/env, pinned by constraints.txt."""

import hashlib
import os
import shutil
import sys
import tempfile
from pathlib import Path

import nox

nox.options.default_venv_backend = "none"
nox.options.sessions = ["lint", "tests", "conformance"]

ROOT = Path(__file__).parent.resolve()
ENVIRONMENT = ROOT / ".nox" / "env"
JOBS = ("--jobs", str(min(os.cpu_count() or 1, 8)))
# Only one module of it is graded, and that needs none of the package's many dependencies.
WITHOUT_DEPENDENCIES = ("torchscale",)
IMPLEMENTATIONS = {
    "reference": "reference",
    "compiled": "compiled",
    "compiled-engine": "impls.compiled.engine_adapter --timeout=900",  # a first call compiles
}
THIRD_PARTY = {
    "transformers-chunked": "transformers_gated_delta",
    "transformers-recurrent": "transformers_gated_delta:recurrent",
    "transformers-llama": "transformers_llama",
    "torchscale": "torchscale_retention",
    "fla-core": "fla_retention",
}


def prepare(session: nox.Session) -> None:
    """Put the shared environment on the PATH, installing it if what defines it has changed."""
    definition = b"".join(
        (ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt")
    )
    wanted = hashlib.sha256(definition + repr((ROOT, sys.version, WITHOUT_DEPENDENCIES)).encode())
    stamp = ENVIRONMENT / wanted.hexdigest()
    if not stamp.exists():
        session.run(sys.executable, "-m", "venv", "--clear", ENVIRONMENT)
        install = (ENVIRONMENT / "bin" / "pip", "install", "--quiet", "-c", "constraints.txt")
        session.run(*install, "--editable", ".[dev,gpu,third-party]")
        session.run(*install, "--no-deps", *WITHOUT_DEPENDENCIES)
        stamp.touch()
    session.env["PATH"] = f"{ENVIRONMENT / 'bin'}{os.pathsep}{os.environ['PATH']}"


def run(session: nox.Session, tool: str, *arguments: str | Path) -> None:
    session.run(ENVIRONMENT / "bin" / tool, *arguments)


def grade_all(session: nox.Session, gradings: dict[str, list[str]]) -> None:
    """Grade each and write the scoreboard, even if one fails."""
    failed = []
    for name, arguments in gradings.items():
        try:
            run(session, "seqconform", "grade", "--out", f"reports/{name}", *arguments)
        except nox.command.CommandFailed:
            failed.append(name)
    run(session, "python", "-m", "conformance.report.scoreboard", "reports")
    if failed:
        session.error(f"did not conform: {', '.join(failed)}")


@nox.session
def conformance(session: nox.Session) -> None:
    """Grade reference, compiled and its engine. Arguments after -- go to `seqconform grade`."""
    prepare(session)
    options = [*JOBS, *session.posargs]
    grade_all(session, {name: it.split() + options for name, it in IMPLEMENTATIONS.items()})


@nox.session
def conformance_in_brief(session: nox.Session) -> None:
    """Grade in the quick profile: compiled, and reference apart from its slow ThRetNet."""
    prepare(session)
    for name, specs in (("compiled", ()), ("reference", ("--spec=prisme", "--spec=prizma"))):
        options = ("--profile=quick", f"--out=reports/brief/{name}", *specs, *JOBS)
        run(session, "seqconform", "grade", name, *options)


@nox.session
def third_party(session: nox.Session) -> None:
    """Grade the public libraries, and after `-- PATH` a checkout of the Prizma authors' code."""
    prepare(session)
    adapters = dict(THIRD_PARTY)
    if session.posargs:
        session.env["PRIZMA_CHECKOUT"] = str(Path(session.invoked_from, session.posargs[0]))
        adapters["prizma-authors"] = "prizma_authors"
    gradings = {}
    for name, adapter in adapters.items():
        known = Path("impls/third_party/known", f"{adapter.replace(':', '_')}.toml")
        gradings[name] = [f"impls.third_party.{adapter}"]
        gradings[name] += ["--known-failures", str(known)] if known.exists() else []
    grade_all(session, gradings)


@nox.session
def triton(session: nox.Session) -> None:
    """Grade the GPU scan on the CPU, in Triton's interpreter."""
    prepare(session)
    session.env["TRITON_INTERPRET"] = "1"
    adapter, out = "impls.compiled.prizma.gpu.adapter", "reports/gpu/triton-interpreted"
    run(
        session,
        "seqconform",
        "grade",
        adapter,
        "--profile",
        "quick",
        *JOBS,
        "--out",
        out,
        *session.posargs,
    )


@nox.session
def gpu(session: nox.Session) -> None:
    """Grade and benchmark on an NVIDIA GPU, in ten minutes at most. It has not run on one."""
    if not shutil.which("nvidia-smi"):  # before an environment is installed in vain
        session.error("this needs an NVIDIA GPU, and nvidia-smi is not on the PATH")
    prepare(session)
    run(session, "python", "-m", "benchmarks.gpu", *session.posargs)


@nox.session
def asan(session: nox.Session) -> None:
    """Test and grade the CPU kernels under AddressSanitizer."""
    prepare(session)
    # Python is not built with it, so it is preloaded, and libstdc++ too for its exceptions.
    runtimes = [
        session.run("g++", f"-print-file-name={name}", silent=True) or ""
        for name in ("libasan.so", "libstdc++.so")
    ]
    session.env["LD_PRELOAD"] = " ".join(map(str.strip, runtimes))
    session.env["ASAN_OPTIONS"] = "detect_leaks=0"
    session.env["CXX"] = "g++ -fsanitize=address -g1"
    run(session, "pytest", "-q", "-s", "tests/compiled/test_states.py")
    options = ("--profile=quick", "--out=reports/asan", *JOBS, *session.posargs)
    run(session, "seqconform", "grade", "compiled", *options)


@nox.session
def tests(session: nox.Session) -> None:
    """Run the project's own tests."""
    prepare(session)
    session.env["OMP_NUM_THREADS"] = "1"
    run(session, "pytest", *(session.posargs or ["-q", "-n", JOBS[1], "--dist", "worksteal"]))


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff, mypy and import-linter."""
    prepare(session)
    run(session, "ruff", "check")
    run(session, "ruff", "format", "--check")
    run(session, "mypy")
    run(session, "lint-imports")


@nox.session
def mutants(session: nox.Session) -> None:
    """Check that each mutant is caught, and each clause can fail. `-- --slow` adds slow ones."""
    prepare(session)
    run(session, "python", "-m", "evidence", "mutants", "--no-slow", *JOBS, *session.posargs)


@nox.session
def variants(session: nox.Session) -> None:
    """Check that the suite fails no right implementation, on many seeds. It takes hours."""
    prepare(session)
    run(session, "python", "-m", "evidence", "variants", *JOBS, *session.posargs)


@nox.session
def limits(session: nox.Session) -> None:
    """Print each precision's catch rate and room, from what mutants and variants recorded."""
    prepare(session)
    run(session, "python", "-m", "evidence", "limits")


@nox.session
def bench(session: nox.Session) -> None:
    """Time compiled beside its peers. The first run builds ggml for this CPU."""
    prepare(session)
    run(session, "pip", "install", "--quiet", "-c", "constraints.txt", "--editable", ".[bench]")
    run(session, "python", "-m", "benchmarks", *session.posargs)


@nox.session
def generate(session: nox.Session) -> None:
    """Rewrite the JSON Schemas and the generated pages of docs/."""
    prepare(session)
    run(session, "python", "-m", "conformance.generate")


@nox.session
def package(session: nox.Session) -> None:
    """Install a wheel, then this repository's git URL, and use each from outside the checkout."""
    prepare(session)
    with tempfile.TemporaryDirectory() as scratch:
        clone = Path(scratch, "clone")  # a build leaves files in the tree that it runs in
        session.run("git", "clone", "--quiet", ROOT, clone)
        run(session, "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", scratch, clone)
        (wheel,) = Path(scratch).glob("*.whl")
        for requirement in (str(wheel), f"git+{ROOT.as_uri()}"):
            _use_installed(session, requirement, Path(tempfile.mkdtemp(dir=scratch)))


def _use_installed(session: nox.Session, requirement: str, folder: Path) -> None:
    session.run(sys.executable, "-m", "venv", "--without-pip", folder / "env")
    (packages,) = folder.glob("env/lib/*/site-packages")
    python, command = folder / "env/bin/python", folder / "env/bin/seqconform"
    run(session, "pip", "--python", python, "install", "--quiet", "--no-deps", requirement)
    # The dependencies, gigabytes of them, are borrowed. The checkout is not on that path.
    (packages / "borrowed.pth").write_text(str(ENVIRONMENT / packages.relative_to(folder / "env")))
    tracked = session.run(
        "git", "ls-tree", "-r", "--name-only", "HEAD", "spec", "conformance", "impls", silent=True
    )
    if missing := [name for name in (tracked or "").split() if not (packages / name).exists()]:
        session.error(f"{requirement} lacks {', '.join(missing)}")
    with session.chdir(folder):
        session.run(command, "init", "prizma.model")
        session.run(command, "grade", "reference", "--profile=quick", "--clause=*.model.causal")
        session.run(command, "grade", "compiled", "--clause=prizma.delta-scan.output")
