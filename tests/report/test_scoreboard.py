"""The scoreboard holds the gradings that it is told of, and no others."""

import shutil

from seqconform.conformance.report.store import write_report
from tests.report.samples import MARKUP, report
from tests.user import OUTPUT, only, scan_adapter
from tools.scoreboard import write_scoreboard


def rows(folder):
    lines = (folder / "README.md").read_text("utf-8").splitlines()
    return [line for line in lines if line.startswith("| ")][1:]


def test_it_rewrites_only_the_rows_that_were_graded(tmp_path):
    write_report(report({OUTPUT: "pass"}, MARKUP), tmp_path / "library")
    write_report(report({OUTPUT: "fail"}), tmp_path / "reference")
    write_scoreboard(tmp_path, ["library", "reference"])
    ours, theirs = rows(tmp_path)
    assert ours.startswith("| reference | prizma | prizma.delta_scan | fails")

    clone = tmp_path / "clone"
    write_report(report({OUTPUT: "pass"}), clone / "reference")
    shutil.copy(tmp_path / "README.md", clone)
    write_scoreboard(clone, ["reference"])
    ours, kept = rows(clone)
    assert ours.startswith("| reference | prizma | prizma.delta_scan | conforms with")
    assert kept == theirs


def test_grading_one_spec_keeps_the_rows_of_the_others(tmp_path):
    write_report(report({OUTPUT: "pass"}), tmp_path / "reference")
    write_scoreboard(tmp_path, ["reference"])
    page = tmp_path / "README.md"
    page.write_text(page.read_text("utf-8").replace("| prizma |", "| prisme |"), "utf-8")
    write_scoreboard(tmp_path, ["reference"])
    assert [row.split(" | ")[1] for row in rows(tmp_path)] == ["prisme", "prizma"]


def test_a_scratch_adapter_gets_no_place_even_under_the_name_of_a_row(user):
    folder = user.folder / "reports"
    for name in ("library", "reference"):
        write_report(report({OUTPUT: "fail"}, f"the listed {name}"), folder / name)
    write_scoreboard(folder, ["library", "reference"])
    before = rows(folder), (folder / "index.html").read_text("utf-8")
    assert "the listed library" in before[1]

    for name in ("scratch", "library"):
        user.write(f"{name}.py", scan_adapter())
        assert user.run("grade", f"{name}.py", "--profile=quick", *only(OUTPUT)).status == 0
        assert f"{name}.py" in (folder / name / "report.json").read_text("utf-8")
    write_scoreboard(folder, ["reference"])
    assert (rows(folder), (folder / "index.html").read_text("utf-8")) == before
