"""Finding an adapter in the user's folder and environment, and keeping the grader out of both."""

import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest

from tests.user import CAUSAL, OUTPUT, STATE, only, scan_adapter

QUICK = ("--profile=quick", *only(OUTPUT, STATE))
WRONG_STATE = scan_adapter("state = 1.01 * state")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import no_such_library", "No module named 'no_such_library'"),
        ("def broken(:", "SyntaxError"),
        ("import os; os._exit(0)", "exit status 0"),
        ("", "FRAMEWORK must be"),
        ("FRAMEWORK, OPERATIONS = 'numpy', {}", "OPERATIONS must be"),
        ("FRAMEWORK, OPERATIONS = 'numpy', {'prizma.delta_scan': 1}", "is not callable"),
        ("FRAMEWORK, OPERATIONS = 'numpy', {'prizma.deltascan': max}", "mean prizma.delta_scan?"),
    ],
)
def test_an_unusable_adapter_gets_a_short_message(user, source, cause):
    ran = user.grade(source)
    assert ran.status == 2
    assert cause in ran.printed
    assert len(ran.printed.splitlines()) <= 8
    assert not ran.out.exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.py"], "there is no file missing.py"),
        (["missing"], "there is no module 'missing'"),
        (["adapter.py:other"], "has no attribute 'other'"),
        (["adapter.py", "--python=no/python"], "cannot start no/python"),
        (["adapter.py", "--spec=prisma"], "did you mean"),
        (["adapter.py", "--spec=prisme"], "nothing was graded"),
        (["adapter.py", "--clause=prizma.delta-scan.outpt"], f"did you mean {OUTPUT}?"),
        (["adapter.py", "--dtype=bfloat16"], "NumPy has no bfloat16"),
        (["adapter.py", "--timeout=nan"], "positive"),
        (["adapter.py", "--out=adapter.py"], "cannot write"),
    ],
)
def test_a_mistaken_command_names_the_cause(user, arguments, cause):
    user.write("adapter.py", scan_adapter())
    ran = user.run("grade", *arguments)
    assert ran.status == 2
    assert cause in ran.printed
    assert "Traceback" not in ran.printed


def test_a_module_is_found_in_the_current_folder(user):
    user.write("mine/adapters.py", scan_adapter())
    ran = user.run("grade", "mine.adapters", *QUICK)
    assert ran.status == 0
    assert (user.folder / "reports/mine.adapters/report.html").exists()


@pytest.mark.parametrize("jobs", [1, 2])
def test_an_environment_with_only_numpy_and_packages_named_like_ours(user, jobs):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "env"], check=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": str(user.folder / "env")}))
    for each in Path(np.__file__).parents[1].glob("numpy*"):
        (packages / each.name).symlink_to(each)
    for name in ("spec", "tests", "conformance", "impls"):
        user.write(f"{name}/__init__.py", "MINE = True")
    imports = """
import importlib.util, conformance, impls, spec, tests
assert conformance.MINE and impls.MINE and spec.MINE and tests.MINE
assert not any(map(importlib.util.find_spec, ("torch", "pydantic", "hypothesis")))
"""
    ran = user.grade(WRONG_STATE + imports, "--python=env/bin/python", f"--jobs={jobs}", *QUICK)
    assert ran.statuses(OUTPUT, STATE) == ["pass", "fail"]


def test_the_users_spec_package_wins_in_the_graders_own_environment(user):
    user.write("spec/sizes.py", "WIDTH = 3")  # no __init__.py
    assert user.grade(scan_adapter() + "from spec.sizes import WIDTH", *QUICK).status == 0


@pytest.mark.parametrize("jobs", [1, 2])
def test_the_users_pytest_setup_cannot_change_a_verdict(user, jobs):
    spoiler = "def pytest_collection_modifyitems(items):\n    items.clear()\n"
    user.write("conftest.py", spoiler)
    user.write("spoiler.py", spoiler)
    user.write("spoiler-1.dist-info/METADATA", "Name: spoiler\nVersion: 1\n")
    user.write("spoiler-1.dist-info/entry_points.txt", "[pytest11]\nspoiler = spoiler\n")
    user.write("pytest.ini", "[pytest]\naddopts = --collect-only\n")
    variables = {
        "PYTEST_ADDOPTS": "-k nothing",
        "PYTEST_PLUGINS": "spoiler",
        "PYTHONPATH": str(user.folder),
    }
    ran = user.grade(WRONG_STATE, f"--jobs={jobs}", *QUICK, **variables)
    assert (ran.status, ran.statuses(OUTPUT, STATE)) == (1, ["pass", "fail"])
    assert not list(user.folder.glob(".*"))  # nor does the grader leave its caches there


def test_the_seed_alone_decides_the_cases(user):
    def margins(*options):
        return user.grade(scan_adapter(), "--profile=quick", *options).results[STATE]["margins"]

    among_others = only(OUTPUT, STATE, CAUSAL)
    alone = margins(*only(STATE))
    assert margins(*among_others) == alone
    assert margins(*among_others, "--jobs=2") == alone
    assert margins(*among_others, "--gateway=popen", "--gateway=popen") == alone
    assert margins(*only(STATE), "--seed=1") != alone
