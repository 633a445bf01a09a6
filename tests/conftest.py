import os

import pytest

from tests.user import ROOT, User

CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []


@pytest.fixture(scope="session", autouse=True)
def one_core():
    """Or each grade in each of xdist's workers would start a job for every core."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    if CORES:
        os.sched_setaffinity(0, [CORES[worker % len(CORES)]])


@pytest.fixture
def two_cores(one_core, monkeypatch):
    if len(CORES) < 2:
        pytest.skip("it needs two cores")
    before = os.sched_getaffinity(0)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    os.sched_setaffinity(0, CORES[:2])
    yield
    os.sched_setaffinity(0, before)


@pytest.fixture(scope="session")
def folder_with_evidence(tmp_path_factory):
    """The mutants and variants are not installed. The checkout itself would bring `spec` too."""
    folder = tmp_path_factory.mktemp("path")
    (folder / "evidence").symlink_to(ROOT / "evidence")
    return folder


@pytest.fixture
def user(tmp_path, monkeypatch, folder_with_evidence):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(folder_with_evidence))
    return User(tmp_path)
