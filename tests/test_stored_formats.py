"""What users stored with an earlier release still opens whole. Never regenerate these files."""

import json

import pytest

from seqconform.conformance.core.specs import Specs
from seqconform.conformance.report.store import read_report
from seqconform.conformance.running import known_failures
from seqconform.conformance.thretnet.weights import layer_weights, model_weights
from tests.user import OUTPUT, ROOT, STATE

STORED = ROOT / "tests/stored"
CASES = sorted(STORED.glob("case-*.safetensors"))


@pytest.mark.parametrize("file", sorted(STORED.glob("report-*.json")), ids=lambda file: file.stem)
def test_a_stored_report(user, file):
    stored = json.loads(file.read_bytes())
    assert read_report(file).model_dump(mode="json", exclude_unset=True) == stored
    assert user.call("compare", file, file, "--html=page.html").status == 0


def test_known_failures_of_format_1():
    assert known_failures.load(STORED / "known-failures-1.toml").failures == {STATE: "A reason."}


def test_known_failures_of_format_2():
    known = known_failures.load(STORED / "known-failures-2.toml")
    assert (known.failures, known.errors) == ({STATE: "A reason."}, {OUTPUT: "Another."})


@pytest.mark.parametrize("file", CASES, ids=lambda file: file.stem)
def test_a_stored_case_still_tells_right_from_wrong(user, file):
    """Each file is named for the mutant that it was found on."""
    assert user.run("replay", file, "reference").status == 0
    wrong = user.run("replay", file, f"evidence.mutants:{file.stem.split('-')[2]}")
    assert wrong.status == 1
    assert wrong.printed.lstrip().startswith("FAIL")


def test_stored_vectors_still_judge_stored_outputs(user):
    vectors = STORED / "vectors-1"
    assert user.call("check", vectors, STORED / "vectors-1-outputs", "--same-outputs").status == 0
    assert user.call("check", vectors, vectors, "--same-outputs").status == 1


def test_released_names_still_exist():
    released = set((STORED / "names.txt").read_text("utf-8").split())
    assert released == {*Specs().clauses, *Specs().operations}, "add new names; never remove one"


def test_a_seed_in_a_thretnet_case_still_names_the_same_weights():
    config = {"vocab": 17, "classes": 12, "eor": 0}
    drawn = [
        layer_weights(0, regime)
        for regime in (
            "at epsilon",
            "above epsilon",
            "small scores",
            "large scores",
            "faint",
            "at the greatest mass",
        )
    ]
    drawn += [model_weights(config, 0, faint=faint) for faint in (False, True)]
    first_values = [sum(float(x.flat[0]) for x in weights.values()) for weights in drawn]
    assert first_values == pytest.approx(
        [
            -7440.4427,
            -56.387622,
            3.388301,
            -15232365.0,
            -32.772246,
            -243716570.0,
            78949523.0,
            31.852465,
        ]
    )
