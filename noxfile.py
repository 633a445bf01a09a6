"""Every task of the project. They share one environment, .nox/env, pinned by constraints.txt."""

import argparse
import fnmatch
import hashlib
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import nox

nox.options.default_venv_backend = "none"
nox.options.sessions = ["lint", "tests", "conformance"]

ROOT = Path(__file__).parent.resolve()
ENVIRONMENT = ROOT / ".nox" / "env"
GGML_ENVIRONMENT = ROOT / ".nox" / "ggml"  # apart, since ggml builds from source
JOBS = ("--jobs", str(min(os.cpu_count() or 1, 8)))  # `seqconform grade` has a default of its own
# Only one module of it is graded, and that needs none of the package's many dependencies.
WITHOUT_DEPENDENCIES = ("torchscale",)
# What leans hardest on the dependencies: drawing, stored files, reports, commands and jobs.
LOWEST_TESTS = (
    "tests/test_seeds.py",
    "tests/test_stored_formats.py",
    "tests/report",
    "tests/commands/test_grade.py",
    "tests/grader/test_jobs.py",
    "tests/api/test_from_python.py",
)
IMPLEMENTATIONS = {
    "reference": "reference",
    "compiled": "compiled",
    # Its first call compiles.
    "compiled-engine": "seqconform.impls.compiled.engine_adapter --timeout=900",
}


class Library(NamedTuple):
    """A row of the scoreboard. Its known failures are in a file named after the adapter.

    Those of one dtype alone are in a file whose name ends in that dtype.
    """

    adapter: str  # in seqconform.impls.third_party
    dtype: str = "float32"
    device: str = "cpu"


THIRD_PARTY = {
    "fla-core": Library("fla_retention"),
    "fla-core-naive-chunk": Library("fla_gdn:naive_chunk"),
    "fla-core-naive-recurrent": Library("fla_gdn:naive_recurrent"),
    "ggml": Library("ggml_gdn"),
    "mlx": Library("mlx_gdn:fast"),
    "mlx-bfloat16": Library("mlx_gdn:fast", "bfloat16"),
    "mlx-lm": Library("mlx_gdn:lm_ops"),
    "mlx-lm-bfloat16": Library("mlx_gdn:lm_ops", "bfloat16"),
    "mlx-lm-layer": Library("mlx_gdn:lm_layer"),
    "onnxruntime-causal-conv": Library("onnxruntime_ops:causal_conv"),
    "onnxruntime-gated-delta-net": Library("onnxruntime_ops:gated_delta_net"),
    "onnxruntime-gated-delta-net-float16": Library("onnxruntime_ops:gated_delta_net", "float16"),
    "onnxruntime-linear-attention": Library("onnxruntime_ops:linear_attention"),
    "torchscale": Library("torchscale_retention"),
    "transformers-chunked": Library("transformers_gated_delta"),
    "transformers-recurrent": Library("transformers_gated_delta:recurrent"),
    "transformers-llama": Library("transformers_llama"),
    "transformers-kimi-linear-chunked": Library("transformers_gdn:kimi_linear_chunked"),
    "transformers-kimi-linear-recurrent": Library("transformers_gdn:kimi_linear_recurrent"),
    # qwen3_next and olmo_hybrid have the same code, which a test holds.
    "transformers-qwen3-5-chunked": Library("transformers_gdn:qwen3_5_chunked"),
    "transformers-qwen3-5-recurrent": Library("transformers_gdn:qwen3_5_recurrent"),
    "transformers-qwen3-5-chunked-bfloat16": Library(
        "transformers_gdn:qwen3_5_chunked", "bfloat16"
    ),
}
# These run in Triton's interpreter.
SERVERS = {
    name: Library(adapter, dtype)
    for server in ("sglang", "vllm")
    for name, adapter, dtype in (
        (server, f"{server}_gdn:recurrent", "float32"),
        (f"{server}-packed-decode-bfloat16", f"{server}_gdn:packed_decode", "bfloat16"),
    )
}
# Given float32 tensors, the chunk kernel takes TF32 products.
THIRD_PARTY_ON_A_GPU = {
    f"fla-core-{kernel}-{dtype}".replace("_", "-"): Library(
        f"fla_gdn:{kernel}", dtype=dtype, device="cuda"
    )
    for kernel, wide in (("chunk", "tf32"), ("fused_recurrent", "float32"))
    for dtype in (wide, "bfloat16")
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
        session.run(*install, "--no-compile", "--editable", ".[dev,gpu,third-party,transformers]")
        session.run(*install, "--no-deps", *WITHOUT_DEPENDENCIES)
        stamp.touch()
    # The tests start hundreds of processes, each of which would compile its imports again.
    session.env["PYTHONDONTWRITEBYTECODE"] = ""
    session.env["PATH"] = f"{ENVIRONMENT / 'bin'}{os.pathsep}{os.environ['PATH']}"


def borrow_dependencies(environment: Path) -> Path:
    """Put the shared packages, gigabytes of them, on another environment's path. Return its own."""
    (packages,) = environment.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(str(ENVIRONMENT / packages.relative_to(environment)))
    return packages


def prepare_ggml(session: nox.Session) -> Path:
    """Return an interpreter that has ggml. The first call builds it for this CPU."""
    python = GGML_ENVIRONMENT / "bin" / "python"
    session.run(sys.executable, "-m", "venv", "--without-pip", GGML_ENVIRONMENT)
    packages = borrow_dependencies(GGML_ENVIRONMENT)
    (packages / "checkout.pth").write_text(str(ROOT))  # the adapter is there, and is not borrowed
    install = ("install", "--quiet", "-c", "constraints.txt", "ggml-python")
    run(session, "pip", "--python", python, *install)
    return python


def run(
    session: nox.Session, tool: str, *arguments: str | Path, env: dict[str, str] | None = None
) -> None:
    session.run(ENVIRONMENT / "bin" / tool, *arguments, env=env, external=True)


def grade_all(
    session: nox.Session,
    gradings: dict[str, list[str]],
    environments: dict[str, dict[str, str]] | None = None,
) -> None:
    """Grade each and write its rows of the scoreboard, even if one fails."""
    failed = []
    for name, arguments in gradings.items():
        report = ROOT / "reports" / name / "report.json"
        report.unlink(missing_ok=True)  # it may be that of a scratch adapter with this name
        env = (environments or {}).get(name)
        try:
            run(session, "seqconform", "grade", "--out", f"reports/{name}", *arguments, env=env)
        except nox.command.CommandFailed:
            failed.append(name)
        if report.exists():
            run(session, "python", "-m", "tools.scoreboard", "reports", name)
    if failed:
        session.error(f"did not conform: {', '.join(failed)}")


@nox.session
def conformance(session: nox.Session) -> None:
    """Grade reference, compiled and its engine. Arguments after -- go to `seqconform grade`."""
    prepare(session)
    gradings = {name: [*it.split(), *session.posargs] for name, it in IMPLEMENTATIONS.items()}
    grade_all(session, gradings)


@nox.session
def conformance_in_brief(session: nox.Session) -> None:
    """Grade compiled in the quick profile."""
    prepare(session)
    options = ("--profile=quick", "--out=reports/brief/compiled")
    run(session, "seqconform", "grade", "compiled", *options)


@nox.session
def third_party(session: nox.Session) -> None:
    """Grade the public libraries. `-- --help` tells how to pick some, or add the Prizma authors."""
    parser = argparse.ArgumentParser("nox -s third_party --", allow_abbrev=False)
    parser.add_argument("checkout", nargs="?", help="of the Prizma authors' code, to grade as well")
    parser.add_argument(
        "--servers", metavar="FOLDER", help="in which vllm and sglang are installed"
    )
    parser.add_argument("--only", action="append", metavar="GLOB", help="rows to grade; repeatable")
    parser.add_argument("--profile", choices=("quick", "standard", "deep"), help="for every row")
    parser.add_argument("--jobs", metavar="N", help="clauses graded at once")
    chosen = parser.parse_args(session.posargs)

    rows = THIRD_PARTY | (THIRD_PARTY_ON_A_GPU if shutil.which("nvidia-smi") else {})
    if chosen.checkout:
        session.env["PRIZMA_CHECKOUT"] = str(Path(session.invoked_from, chosen.checkout))
        rows["prizma-authors"] = Library("prizma_authors")
    if chosen.servers:
        rows |= SERVERS
    names = []
    for pattern in chosen.only or ["*"]:
        names += fnmatch.filter(rows, pattern) or session.error(
            f"--only {pattern} matches none of {', '.join(rows)}"
        )

    prepare(session)
    gradings, environments = {}, {}
    for name in names:
        adapter, dtype, device = rows[name]
        stem = f"impls/third_party/known/{adapter.replace(':', '_')}"
        known = [it for it in (f"{stem}_{dtype}.toml", f"{stem}.toml") if Path(it).exists()]
        if name in SERVERS:
            environments[name] = {
                "PYTHONPATH": str(Path(session.invoked_from, chosen.servers)),
                "TRITON_INTERPRET": "1",
                "CUDA_VISIBLE_DEVICES": "",  # or vLLM, finding no GPU, switches Triton off
            }
        gradings[name] = [
            f"seqconform.impls.third_party.{adapter}",
            f"--profile={chosen.profile or ('quick' if name in SERVERS else 'standard')}",
            f"--dtype={dtype}",
            f"--device={device}",
            *([f"--jobs={chosen.jobs}"] if chosen.jobs else []),
            *([f"--known-failures={known[0]}"] if known else []),
            *([f"--python={prepare_ggml(session)}"] if adapter == "ggml_gdn" else []),
        ]
    grade_all(session, gradings, environments)


@nox.session
def survey(session: nox.Session) -> None:
    """Grade every causal model type of transformers and mlx-lm. Run it again to resume."""
    prepare(session)
    command = ("python", "-m", "evidence.survey")
    for library in ("transformers", "mlx-lm"):
        run(session, *command, "run", library, *JOBS, *session.posargs)
        run(session, *command, "confirm", library)
    run(session, *command, "page")


@nox.session
def triton(session: nox.Session) -> None:
    """Grade the GPU scan on the CPU, in Triton's interpreter."""
    prepare(session)
    session.env["TRITON_INTERPRET"] = "1"
    adapter, out = "seqconform.impls.compiled.prizma.gpu.adapter", "reports/gpu/triton-interpreted"
    run(
        session, "seqconform", "grade", adapter, "--profile=quick", f"--out={out}", *session.posargs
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
    options = ("--profile=quick", "--out=reports/asan", *session.posargs)
    run(session, "seqconform", "grade", "compiled", *options)


def run_tests(session: nox.Session, marked: str) -> None:
    prepare(session)
    session.env["OMP_NUM_THREADS"] = "1"
    usual = ["-q", "-n", JOBS[1], "--dist", "worksteal", "-m", marked]
    run(session, "pytest", *(session.posargs or usual))


@nox.session
def tests(session: nox.Session) -> None:
    """Run the project's own tests, apart from the slowest."""
    run_tests(session, "not slow")


@nox.session
def slow_tests(session: nox.Session) -> None:
    """Run the tests that are marked slow."""
    run_tests(session, "slow")


@nox.session(python="3.9", venv_backend="micromamba")
def oldest_adapter(session: nox.Session) -> None:
    """Grade the tutorial's scan under the oldest Python and torch that an adapter may have."""
    session.conda_install("pytorch-cpu=2.0", "numpy<2", channel="conda-forge")
    python = Path(session.bin, "python").resolve()
    prepare(session)
    tutorial = (ROOT / "docs/tutorial.md").read_text("utf-8")
    with session.chdir(session.create_tmp()):
        Path("my_scan.py").write_text(re.findall(r"(?s)```python\n(.*?)```", tutorial)[0], "utf-8")
        run(session, "seqconform", "grade", "my_scan.py", "--jobs=1", f"--python={python}")


@nox.session
def lowest(session: nox.Session) -> None:
    """Test the grader and the commands with the lowest version of each dependency."""
    prepare(session)
    project = nox.project.load_toml("pyproject.toml")["project"]
    pins = [each.partition(",")[0].replace(">=", "==") for each in project["dependencies"]]
    with tempfile.TemporaryDirectory() as scratch:
        python = Path(scratch, "bin/python")
        session.run(sys.executable, "-m", "venv", "--without-pip", scratch)
        install = ("pip", "--python", python, "install", "--quiet")
        # torch is pinned at its lowest already, and is borrowed with the tests' own packages.
        run(session, *install, *(each for each in pins if not each.startswith("torch")))
        run(session, *install, "--no-deps", "--editable", ".")
        borrow_dependencies(Path(scratch))
        tests = session.posargs or ["-m", "not slow", *LOWEST_TESTS]
        session.run(
            python, "-m", "pytest", "-q", "-n", JOBS[1], *tests, env={"OMP_NUM_THREADS": "1"}
        )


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
    """Print each precision's catch rate and margin, from what mutants and variants recorded."""
    prepare(session)
    run(session, "python", "-m", "evidence", "limits")


@nox.session
def vectors(session: nox.Session) -> None:
    """Print the share of the mutants that the default vectors alone catch. It takes an hour."""
    prepare(session)
    run(session, "python", "-m", "evidence", "vectors", *JOBS, *session.posargs)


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
    run(session, "python", "-m", "tools.generate")


@nox.session
def package(session: nox.Session) -> None:
    """Install HEAD as a wheel, an sdist, a git URL and in editable mode, and use each outside."""
    prepare(session)
    with tempfile.TemporaryDirectory() as scratch:
        clone = Path(scratch, "clone")  # a build leaves files in the tree that it runs in
        session.run("git", "clone", "--quiet", ROOT, clone)
        run(session, "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", scratch, clone)
        with session.chdir(clone):
            script = f"from setuptools.build_meta import build_sdist; build_sdist({scratch!r})"
            session.run(ENVIRONMENT / "bin/python", "-c", script, silent=True)
        (wheel,), (sdist,) = Path(scratch).glob("*.whl"), Path(scratch).glob("*.tar.gz")

        copies = {"wheel": str(wheel), "sdist": str(sdist), "git": f"git+{ROOT.as_uri()}"}
        for way, requirement in copies.items():
            _check_files(session, _install(session, Path(scratch, way), requirement))
        # The three hold the same files, so one is enough to use.
        _use_installed(session, Path(scratch, "wheel"))
        _install(session, Path(scratch, "editable"), f"--editable={clone}")
        _use_installed(session, Path(scratch, "editable"))


def _install(session: nox.Session, folder: Path, requirement: str) -> Path:
    """Install into a new environment, `folder`/env. Return its site-packages."""
    session.run(sys.executable, "-m", "venv", "--without-pip", folder / "env")
    install = ("install", "--quiet", "--no-deps", "--no-compile", requirement)
    run(session, "pip", "--python", folder / "env/bin/python", *install)
    return borrow_dependencies(folder / "env")  # the checkout is not on that path


def _check_files(session: nox.Session, packages: Path) -> None:
    """Exactly the committed files of the package are installed, and nothing beside it."""
    linked = ("spec", "conformance", "impls")
    listing = ("git", "ls-tree", "-r", "--name-only", "HEAD", "seqconform", *linked)
    tracked = (session.run(*listing, silent=True) or "").split()
    names = {name.removeprefix("seqconform/") for name in tracked} - set(linked)
    wanted = {Path("seqconform", name) for name in names} | {Path("borrowed.pth")}
    files = (path.relative_to(packages) for path in packages.rglob("*") if path.is_file())
    found = {path for path in files if not path.parts[0].endswith(".dist-info")}
    if missing := wanted - found:
        session.error(f"{packages} lacks {', '.join(sorted(map(str, missing)))}")
    if extra := found - wanted:
        session.error(f"{packages} should not hold {', '.join(sorted(map(str, extra)))}")


def _use_installed(session: nox.Session, folder: Path) -> None:
    """Use it in a project that has packages of its own under our folders' names."""
    python, command = folder / "env/bin/python", folder / "env/bin/seqconform"
    with session.chdir(folder):
        for name in ("spec", "conformance", "impls"):
            Path(name).mkdir()
            Path(name, "__init__.py").write_text(f"raise ImportError('{name} is the project')")
        for arguments in (
            (python, "-c", "import seqconform.models; seqconform.grade"),
            (python, "-m", "seqconform", "init", "prizma.model"),
            (command, "init", "gdn.scan", "--language=c"),
            (command, "grade", "reference", "--profile=quick", "--clause=prizma.model.causal"),
            (command, "grade", "compiled", "--clause=prizma.delta-scan.output"),
        ):
            session.run(*arguments, env={"PYTHONPATH": "."})
