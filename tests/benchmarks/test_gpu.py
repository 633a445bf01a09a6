"""The GPU session's own logic, on the CPU."""

import contextlib
import json
import sys
from time import monotonic, sleep

import psutil
import pytest
import torch

from benchmarks import catalog, gpu
from benchmarks.case import Setup, Target


@pytest.mark.slow
def test_it_grades_and_then_benchmarks(monkeypatch, tmp_path, request):
    monkeypatch.chdir(request.config.rootpath)
    monkeypatch.setenv("PRIZMA_CHECKOUT", "")
    gradings = {"right": ("reference", "--clause=prizma.delta-scan.output"), "absent": ("absent",)}
    monkeypatch.setattr(gpu, "GRADINGS", gradings)
    monkeypatch.setattr(gpu, "GROUPS", [("prizma.scan-product", "prizma.scan-surprise")])
    outcomes = gpu.grade_and_benchmark("cpu", tmp_path, "--smoke")
    assert outcomes == {"right": "passed", "absent": "failed with status 2", "bench": "passed"}
    assert (tmp_path / "right" / "report.json").exists()
    for folder in ("warm-up-prizma.scan-product", "bench"):
        cases = json.loads((tmp_path / folder / "bench.json").read_text())["cases"]
        assert tuple(case["name"] for case in cases) == gpu.GROUPS[0]


def test_what_overruns_is_stopped_with_its_descendants(monkeypatch, tmp_path):
    child = "import os, time; print(os.getpid(), flush=True); time.sleep(600)"
    parent = (
        f"import subprocess as s; s.run([{sys.executable!r}, '-c', {child!r}], process_group=0)"
    )
    log = tmp_path / "slow.log"

    def once_the_child_runs():
        limit = monotonic() + 120
        while not log.read_text() and monotonic() < limit:
            sleep(0.05)
        return 1.0

    monkeypatch.setattr(gpu, "monotonic", once_the_child_runs)
    outcomes = gpu.run_together({"slow": (sys.executable, "-c", parent)}, 0.0, tmp_path)
    assert outcomes == {"slow": "out of time"}
    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(int(log.read_text()))
        _, alive = psutil.wait_procs([process], timeout=5)
        assert not alive or process.status() == psutil.STATUS_ZOMBIE


def test_every_case_that_it_names_exists():
    named = {name for cases in gpu.GROUPS for name in cases}
    assert set(catalog.GPU_CASES) <= named <= {*catalog.CASES, *catalog.GPU_CASES}
    assert gpu.COMPILING_SECONDS < gpu.ALL_SECONDS < 600


@pytest.mark.parametrize(
    ("name", "speedup"), [("prizma.train", 1.5), ("prizma.decode", 5), ("prisme.train", 1.5)]
)
def test_a_gpu_has_its_own_targets(name, speedup, monkeypatch):
    monkeypatch.setattr(Setup, "on_gpu", True)
    case = (catalog.CASES | catalog.GPU_CASES)[name](Setup(torch.device("cpu"), smoke=True))
    assert case.target == Target(speedup, ("reference",))


def test_without_a_gpu_it_says_so(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit, match="needs an NVIDIA GPU"):
        gpu.main()
