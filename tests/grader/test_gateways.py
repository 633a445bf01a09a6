"""Grading on other hosts. A script called ssh stands in for them."""

import json
import os
import re
import shutil
import sys

import pytest

from seqconform.conformance.adapters import machine
from seqconform.conformance.core.errors import CannotGrade
from seqconform.conformance.core.plan import OwnFiles, Plan
from seqconform.conformance.running.jobs import grade_all
from seqconform.conformance.suites.catalog import Catalog
from tests.user import CAUSAL, OUTPUT, ROOT, STATE, only, scan_adapter

# The command runs in the host's home, with only the variables that its `profile` exports.
SSH = """\
#!/bin/sh
cd "{folder}/hosts/$2" 2>/dev/null || {{ echo "ssh: cannot resolve $2" >&2; exit 255; }}
exec env -i HOME="$PWD" TMPDIR="$PWD/tmp" PATH=/usr/bin:/bin sh -c ". ./profile; exec $3"
"""
FAR = f"ssh=far//python={sys.executable}"
NOTE_ENVIRONMENT = "\nimport json; print(json.dumps(dict(os.environ)), file=open('seen', 'a'))"


@pytest.fixture
def home(user, monkeypatch):
    user.write("bin/ssh", SSH.format(folder=user.folder)).chmod(0o755)
    monkeypatch.setenv("PATH", f"{user.folder / 'bin'}:{os.environ['PATH']}")
    (user.folder / "hosts/far/tmp").mkdir(parents=True)
    return user.write("hosts/far/profile", "").parent


def test_a_run_over_ssh_ignores_the_hosts_setup_and_leaves_nothing_there(user, home):
    for name in ("spec", "conformance", "pytest", "conftest", "hypothesis", "traceback"):
        user.write(home / f"{name}.py", "raise SystemExit('shadowed')")
    user.write(home / "pytest.ini", "[pytest]\naddopts = --collect-only")
    user.write(home / "profile", "export PYTEST_ADDOPTS=--collect-only PYTEST_PLUGINS=absent")
    before = set(home.rglob("*"))
    source = scan_adapter("state = state * 1.01") + NOTE_ENVIRONMENT
    gateway = f"--gateway=2*ssh=far//python=tee -a ../heard | {sys.executable}"
    private = user.write("starters-temp/file", "").parent
    ran = user.grade(source, gateway, "--profile=quick", *only(OUTPUT, STATE), TMPDIR=str(private))
    assert (ran.status, ran.statuses(OUTPUT, STATE)) == (1, ["pass", "fail"])
    assert (ran.out / f"cases/{STATE}.safetensors").exists()
    assert set(home.rglob("*")) == before
    heard = (home.parent / "heard").read_bytes()
    assert b"adapter.py" in heard and b"starters-temp" not in heard
    job = json.loads((user.folder / "seen").read_text().splitlines()[-1])
    assert (job["HOME"], job.get("PYTHONPATH", "")) == (str(home), "")
    assert job["OMP_NUM_THREADS"] == str(max(min(2, machine.cores()), machine.cores() // 2))


def test_a_local_gateway_with_another_folder_and_a_relative_python(user):
    user.write("python", f'#!/bin/sh\nexec "{sys.executable}" "$@"').chmod(0o755)
    gateway = f"--gateway=popen//chdir={user.folder / 'elsewhere'}//python=./python"
    ran = user.grade(scan_adapter(), gateway, "--profile=quick", *only(CAUSAL))
    assert (ran.status, ran.statuses(CAUSAL)) == (0, ["pass"])


def test_a_host_that_cannot_be_reached_ends_the_run_with_a_message(user, home):
    ran = user.grade(scan_adapter(), "--gateway=ssh=nowhere", *only(CAUSAL))
    assert ran.status == 2
    assert "ssh: cannot resolve nowhere" in ran.printed
    assert "cannot use --gateway ssh=nowhere" in ran.printed
    assert "Traceback" not in ran.printed


def refused(user, gateway, cause, source="", **options):
    user.write("adapter.py", scan_adapter() + source)
    plan = Plan(target="adapter.py", gateways=(gateway,), **options)
    with pytest.raises(CannotGrade, match=re.escape(cause)):
        grade_all(Catalog(), plan, None)


@pytest.mark.parametrize(
    ("gateway", "cause"),
    [
        ("", "'' is not a key"),
        ("far", "'far' is not a key"),
        ("ssh=far//pyhton=p", "did you mean python?"),
        ("ssh=", "ssh needs a value"),
        ("ssh=far//ssh=near", "ssh is given twice"),
        ("python=p", "must name one of"),
        ("0*popen", "from 1 to 256"),
        ("popen//python=absent", "No such file or directory: 'absent'"),
        ("ssh=far//python=absent", "its Python did not start"),
        (f"{FAR} -S", "its Python cannot run seqconform (ModuleNotFoundError"),
    ],
    ids=lambda value: value[:20],
)
def test_a_gateway_that_cannot_be_used_names_the_cause(user, home, gateway, cause):
    refused(user, gateway, cause)


def test_a_host_with_another_seqconform_is_refused(user, home):
    shutil.copytree(ROOT / "seqconform", home / "other/seqconform")
    user.write(home / "other/seqconform/spec/newer.py", "CLAUSES = 1")
    user.write(home / "profile", "export PYTHONPATH=$HOME/other")
    refused(user, FAR, "there differs from this one")


@pytest.mark.parametrize(
    ("there", "cause"),
    [("import absent", "No module named 'absent'"), ("LOADS_WEIGHTS = False", "something else")],
)
def test_a_host_with_another_adapter_is_refused(user, home, there, cause):
    refused(user, FAR, cause, f"\nif os.environ.get('HOME', '').endswith('far'):\n    {there}")


def test_a_host_without_the_weights_is_refused(user, home):
    model = "OPERATIONS = {'prizma.model': scan}"
    refused(user, FAR, "cannot read w.pt", model, own=OwnFiles(spec="prizma", weights="w.pt"))
