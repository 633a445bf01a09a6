"""Setting reports side by side."""

import pytest

from seqconform.conformance.report.store import write_report
from tests.report.samples import report
from tests.user import OUTPUT, STATE


@pytest.mark.parametrize(
    ("before", "after", "regressed"),
    [
        ("pass", "fail", True),
        ("pass", "not_offered", True),
        ("pass", "known_failure", True),
        ("not_offered", "error", True),
        ("fail", "not_offered", True),
        ("known_failure", "not_offered", True),
        ("fail", "known_failure", False),
        ("fail", "error", False),
        ("fail", "pass", False),
    ],
)
def test_what_counts_as_a_regression(user, before, after, regressed):
    write_report(report({OUTPUT: before, STATE: "pass"}), user.folder / "old")
    write_report(report({OUTPUT: after, STATE: "pass"}), user.folder / "new")
    ran = user.call("compare", "old", "new/report.json", "--html=both.html")
    assert ran.status == int(regressed)
    (row,) = (line for line in ran.printed.splitlines() if line.startswith("prizma."))
    assert row.startswith(OUTPUT)
    assert row.endswith("regressed") == regressed
    assert "Conformance of old, new" in (user.folder / "both.html").read_text("utf-8")


def test_a_clause_that_was_inconclusive_may_be_declared_but_not_fail(user):
    declared = report({STATE: "pass"})
    doubted = [
        each.model_copy(update={"doubt": "inconclusive"}) if each.clause == OUTPUT else each
        for each in declared.results
    ]
    write_report(declared.model_copy(update={"results": tuple(doubted)}), user.folder / "old")
    write_report(declared, user.folder / "declared")
    write_report(report({OUTPUT: "fail", STATE: "pass"}), user.folder / "wrong")
    assert [user.call("compare", "old", each).status for each in ("declared", "wrong")] == [0, 1]


@pytest.mark.parametrize(
    ("part", "change", "loss"),
    [
        ("run", {"profile": "quick"}, "the quick profile"),
        ("run", {"checkpoint": "mine.safetensors"}, "on one checkpoint"),
        ("implementation", {"compiles_for": {"prizma.delta_scan": ("K",)}}, "a few values of K"),
    ],
)
def test_the_same_passes_on_fewer_cases_are_a_regression(user, part, change, loss):
    full = report({OUTPUT: "pass"})
    less = full.model_copy(update={part: getattr(full, part).model_copy(update=change)})
    write_report(full, user.folder / "full")
    write_report(less, user.folder / "less")
    ran = user.call("compare", "full", "less")
    assert (ran.status, loss in ran.printed) == (1, True)
    assert user.call("compare", "less", "full").status == 0


FLAWED = [
    (report({OUTPUT: "error"}, complete=False), "it is incomplete (its run was stopped"),
    (report({OUTPUT: "pass"}, complete=False, problems=("no host",)), "it is incomplete (no host)"),
    (report({}), "nothing was graded"),
]


@pytest.mark.parametrize(("flawed", "cause"), FLAWED)
def test_a_baseline_must_be_whole(user, flawed, cause):
    write_report(flawed, user.folder / "old")
    write_report(report({OUTPUT: "pass"}), user.folder / "new")
    ran = user.call("compare", "old", "new")
    assert ran.status == 2
    assert f"old cannot be a baseline: {cause}" in ran.printed


@pytest.mark.parametrize(("flawed", "cause"), FLAWED)
def test_a_later_report_must_be_whole_even_if_no_clause_regressed(user, flawed, cause):
    write_report(report({OUTPUT: "fail"}), user.folder / "old")
    write_report(flawed, user.folder / "new")
    ran = user.call("compare", "old", "old", "new")
    assert ran.status == 1
    assert f"new cannot show that nothing regressed: {cause}" in ran.printed


@pytest.mark.parametrize(
    ("text", "cause"),
    [('{"format_version": 4}', "newer seqconform"), ('{"results": [', "is not a report")],
)
def test_a_file_that_is_not_a_report(user, text, cause):
    user.write("report.json", text)
    ran = user.call("compare", "report.json", "report.json")
    assert ran.status == 2
    assert cause in ran.printed
