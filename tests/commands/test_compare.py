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
