"""What a grading prints and saves, and replaying a saved failure."""

import json
import shlex

import jsonschema
import pytest

from seqconform.conformance.core.specs import Specs
from tests.user import OUTPUT, ROOT, STATE, only, scan_adapter

LATE_FAULT = scan_adapter("out[:, :, 5:] *= 1.01")


def test_a_right_scan_conforms_and_every_clause_is_listed(user):
    source = scan_adapter() + "PACKAGES, VERSIONS = ['rich'], {'mine': 'abc123'}"
    ran = user.grade(source, "--spec=prizma", "--profile=quick")
    assert {"python", "numpy", "rich", "mine"} == set(ran.report["implementation"]["versions"])
    assert ran.status == 0
    assert "conforms with limits" in ran.printed
    assert list(ran.results) == [each for each in Specs().clauses if each.startswith("prizma.")]
    assert ran.statuses(OUTPUT, "prizma.delta-scan.gradients") == ["pass", "not_offered"]
    jsonschema.validate(ran.report, json.loads((ROOT / "spec/schemas/report.json").read_bytes()))
    names = {"report.json", "report.md", "report.html", "junit.xml", "badge.svg"}
    assert {path.name for path in ran.out.iterdir()} == names


def test_a_failure_is_explained_and_its_commands_reproduce_it(user):
    ran = user.grade(LATE_FAULT, "--seed=3", *only(OUTPUT, STATE))
    assert (ran.status, ran.statuses(OUTPUT, STATE)) == (1, ["fail", "pass"])
    result = ran.results[OUTPUT]
    difference = result["counterexample"]["difference"]
    assert "T=5" in difference["where"]
    assert len(difference["error_by_position"]) < 10  # shrunk
    for text in (OUTPUT, *(difference[key] for key in ("where", "expected", "actual"))):
        assert text in ran.printed
    assert len(result["reproduce"]) == 2
    for command in result["reproduce"]:
        assert command in ran.printed
        again = user.run(*shlex.split(command)[1:])
        assert again.status == 1
        assert f"FAIL {OUTPUT}" in again.printed

    user.write("mended.py", scan_adapter("open('pid', 'w').write(str(os.getpid()))"))
    process = user.start("replay", ran.out / result["counterexample"]["file"], "mended.py")
    assert user.finish(process).status == 0
    assert (user.folder / "pid").read_text() == str(process.pid)  # so a debugger reaches it


@pytest.mark.parametrize("content", [None, b"", b"\x80\x04not a case"])
def test_replay_refuses_what_is_not_a_case(user, content):
    if content is not None:
        user.write("case.safetensors", content)
    ran = user.call("replay", "case.safetensors", "reference")
    assert ran.status == 2
    assert "cannot read the case" in ran.printed


def test_the_document_level_leaves_out_the_readings(user):
    clauses = ("prizma.window.output", "prizma.window.large-scores")
    mutant = "evidence.mutants:prizma_window_mask_is_finite"
    for level, second in (("reading", "fail"), ("document", "not_offered")):
        ran = user.run("grade", mutant, f"--level={level}", "--out=out", *only("*.window.[lo]*"))
        assert ran.statuses(*clauses) == ["pass", second]


def test_the_report_leads_with_the_smallest_failing_part(user):
    source = """
from evidence.mutants import prizma_keys_in_float16 as scan
from evidence.mutants import prizma_gate_cap_fixed as model
FRAMEWORK, OPERATIONS = "torch", {**model.OPERATIONS, **scan.OPERATIONS}
"""
    ran = user.grade(source, *only("prizma.model.output", OUTPUT), "--profile=quick")
    assert ran.printed.index(f"FAIL {OUTPUT}") < ran.printed.index("FAIL prizma.model.output")
    assert "prizma.delta_scan is the smallest part that fails" in ran.printed


def test_bfloat16_passes_its_own_rounding_and_fails_a_fault(user):
    source = """
import torch
from seqconform.impls.reference import OPERATIONS as RIGHT

def scan(q, k, v, beta, alpha, state):
    assert q.dtype == torch.bfloat16
    out, _ = RIGHT["prizma.delta_scan"](q, k, v, beta, alpha, state)
    return out.bfloat16(), state

FRAMEWORK, OPERATIONS = "torch", {"prizma.delta_scan": scan}
"""
    gradients = "prizma.delta-scan.gradients"
    ran = user.grade(source, "--dtype=bfloat16", *only(OUTPUT, STATE, gradients))
    assert ran.statuses(OUTPUT, STATE, gradients) == ["pass", "fail", "fail"]
    assert ran.results[gradients]["echo_of"] == STATE
