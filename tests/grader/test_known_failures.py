"""A project's list of the clauses that it knows it fails."""

import pytest

from seqconform.conformance.core.errors import CannotGrade
from seqconform.conformance.running import known_failures
from tests.graded import result_for
from tests.user import OUTPUT, STATE, only, scan_adapter


def grade_with(user, *entries):
    lines = [f'"{entry}" = "Off by a percent."' for entry in entries]
    user.write("known.toml", "\n".join(["[failures]", *lines]))
    source = scan_adapter("state = 1.01 * state")
    return user.grade(source, "--known-failures=known.toml", *only(OUTPUT, STATE))


def test_a_known_failure_passes_the_run(user):
    ran = grade_with(user, STATE, "prizma.conv")  # the second is outside this run
    assert (ran.status, ran.statuses(OUTPUT, STATE)) == (0, ["pass", "known_failure"])
    assert ran.results[STATE]["message"].startswith("Off by a percent.")
    assert "known failures" in (ran.out / "badge.svg").read_text("utf-8")


@pytest.mark.parametrize(
    ("entry", "complaint"),
    [
        ("prizma.delta-scan", f"a clause that passes: {OUTPUT}"),
        ("prizma.scan.state", "matches no clause"),
    ],
)
def test_a_stale_entry_fails_the_run(user, entry, complaint):
    ran = grade_with(user, STATE, entry)
    assert ran.status == 1
    assert complaint in ran.printed
    assert ">fails" in (ran.out / "badge.svg").read_text("utf-8")


@pytest.mark.parametrize(
    ("fault", "tables", "outcome"),
    [
        ("state = 1.01 * state", ["errors"], "fail"),
        ("state = 1.01 * state\nassert q.shape[2] < 30", ["failures"], "error"),
        ("state = 1.01 * state\nassert q.shape[2] < 30", ["failures", "errors"], "known_failure"),
        ("state = 1.01 * state\nif q.shape[2] > 30: ctypes.string_at(0)", ["failures"], "error"),
        ("state = state * (1.01 if q.shape[2] < 30 else np.nan)", ["failures"], "fail"),
        ("state = state * np.nan", ["failures"], "fail"),
        ("state = state * np.nan", ["errors"], "known_failure"),
        ("state = state[..., None]", ["failures"], "fail"),
        (
            "state = 1.01 * state\nif q.shape[2] > 30: raise NotImplementedError",
            ["failures"],
            "not_offered",
        ),
    ],
)
def test_an_entry_covers_only_its_own_kind_of_failure(user, fault, tables, outcome):
    user.write("known.toml", "".join(f'[{table}]\n"{STATE}" = "Known."\n' for table in tables))
    # The clause that passes is on another operation, since the fault may reach any on the scan.
    source = scan_adapter(fault) + "OPERATIONS['prizma.window_attention'] = lambda q, *_: 2 * q"
    ran = user.grade(
        source, "--known-failures=known.toml", *only(STATE, "*.window.inputs-unchanged")
    )
    assert ran.statuses(STATE) == [outcome]
    assert ran.results[STATE]["declaration"] or outcome == "known_failure"
    assert ran.status == (outcome != "known_failure")


def test_a_nan_is_no_wrong_number_in_a_clause_without_an_oracle(user):
    source = """
import numpy as np
FRAMEWORK, OPERATIONS = "numpy", {"prizma.window_attention": lambda q, k, v, *_: v * %s}
"""
    clause, known = (
        "prizma.window.reach",
        {"known_failures": {"prizma.window": "It sees only itself."}},
    )
    results = [
        result_for(user.write("adapter.py", source % factor), clause, **known)
        for factor in ("1", "np.nan")
    ]
    assert [each.status for each in results] == ["known_failure", "fail"]


def test_a_run_of_known_failures_alone_has_shown_nothing(user):
    user.write("known.toml", f'[failures]\n"{STATE}" = "Off by a percent."')
    ran = user.grade(
        scan_adapter("state = 1.01 * state"), "--known-failures=known.toml", *only(STATE)
    )
    assert (ran.status, "No clause passed" in ran.printed) == (1, True)
    assert "<error" in (ran.out / "junit.xml").read_text("utf-8")
    assert ">fails" in (ran.out / "badge.svg").read_text("utf-8")


@pytest.mark.parametrize(
    "text",
    [
        f'[failures]\n"{STATE}" = "Später."\n',
        f'\ufeffformat_version = 1\r\n[failures]\r\n"{STATE}" = " Später. "',
        f'[failures]\n{STATE} = "Später."\n',
    ],
)
def test_files_as_editors_save_them(user, text):
    assert known_failures.load(user.write("known.toml", text)).failures == {STATE: "Später."}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f'[failures]\n"{STATE}" = " "', STATE),
        (f'[failure]\n"{STATE}" = "x"', "did you mean failures"),
        ("format_version = 3\n[failures]", "format_version"),
        ("format_version = 2", "no table of failures"),
        ("[failures", "not valid TOML"),
    ],
)
def test_a_mistaken_file_names_the_cause(user, text, cause):
    with pytest.raises(CannotGrade, match=cause):
        known_failures.load(user.write("known.toml", text))
