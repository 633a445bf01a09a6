"""Setting reports side by side."""

import pytest

from conformance.report.store import write_report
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


@pytest.mark.parametrize(
    ("text", "cause"),
    [('{"format_version": 3}', "newer seqconform"), ('{"results": [', "is not a report")],
)
def test_a_file_that_is_not_a_report(user, text, cause):
    user.write("report.json", text)
    ran = user.call("compare", "report.json", "report.json")
    assert ran.status == 2
    assert cause in ran.printed
