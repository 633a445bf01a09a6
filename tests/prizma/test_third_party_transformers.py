"""The suite passes transformers' gated delta rule, and only with the read shifted."""

import json
import subprocess
import sysconfig
from importlib.metadata import version
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not find_spec("transformers"), reason="needs transformers")

SEQCONFORM = Path(sysconfig.get_path("scripts"), "seqconform")
ADAPTER = "seqconform.impls.third_party.transformers_gated_delta"


def grade(adapter, out, *clauses):
    selection = [word for clause in clauses for word in ("--clause", f"prizma.delta-scan.{clause}")]
    command = [SEQCONFORM, "grade", adapter, "--spec", "prizma", "--out", out, *selection]
    status = subprocess.run([*command, "--seed", "0", "--profile", "quick"]).returncode
    report = json.loads((out / "report.json").read_text("utf-8"))
    verdicts = {
        result["clause"].removeprefix("prizma.delta-scan."): result["status"]
        for result in report["results"]
        if result["clause"].startswith("prizma.delta-scan.")
    }
    return status, verdicts, report


@pytest.mark.slow
def test_the_adapter_passes_every_scan_clause(tmp_path):
    status, verdicts, report = grade(ADAPTER, tmp_path, "*")
    assert status == 0
    assert set(verdicts.values()) == {"pass"}
    assert {"output", "final-state", "gradients", "read-before-write"} <= set(verdicts)
    assert f'"transformers": "{version("transformers")}"' in json.dumps(report)


def test_a_copy_that_reads_after_the_write_fails(tmp_path):
    source = (files("seqconform.impls.third_party") / "transformers_gated_delta.py").read_text(
        "utf-8"
    )
    assert source.count("WRITE_DELAY = 1") == 1
    copy = tmp_path / "unshifted.py"
    copy.write_text(source.replace("WRITE_DELAY = 1", "WRITE_DELAY = 0"), "utf-8")
    expected = {"output": "fail", "read-before-write": "fail", "final-state": "pass"}
    status, verdicts, _ = grade(f"{copy}:recurrent", tmp_path / "out", *expected)
    assert status == 1
    assert {clause: verdicts[clause] for clause in expected} == expected
