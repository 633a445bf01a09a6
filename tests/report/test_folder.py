import re
from xml.etree import ElementTree as xml

import numpy as np
import pytest

from seqconform.conformance.core.errors import CannotGrade
from seqconform.conformance.report.store import ReportFolder, is_superseded, read_report
from seqconform.conformance.vectors import casefile
from tests.report.samples import MARKUP, report
from tests.user import OUTPUT, STATE

FILES = ["badge.svg", "junit.xml", "report.html", "report.json", "report.md"]
PASSES = report({OUTPUT: "pass"})


def contents(folder):
    files = (each for each in folder.rglob("*") if each.is_file())
    return {str(each.relative_to(folder)): each.read_bytes() for each in sorted(files)}


def publish(graded, out):
    with ReportFolder(out) as folder:
        folder.write(graded)


def fail(out, clause, value=0, complete=True):
    """A run in which `clause` fails, with a case and a script."""
    failing = report({clause: "fail"}, complete=complete)
    with ReportFolder(out) as folder:
        case = casefile.encode(clause, "float32", {"x": np.array([value])})
        file = folder.save_case(f"{clause}.safetensors", case)
        folder.save_case(f"{clause}.py", f"print({value})")
        results = [
            each.model_copy(
                update={
                    "counterexample": each.counterexample.model_copy(update={"file": file}),
                    "reproduce": (f"seqconform replay {out / file}",),
                }
            )
            if each.clause == clause
            else each
            for each in failing.results
        ]
        return folder.write(failing.model_copy(update={"results": tuple(results)}))


def remove_checksums(folder):
    for file in folder.glob("*.*"):
        file.write_text(re.sub(r"\n<!-- seqconform \w+ -->\n$", "", file.read_text()))


@pytest.mark.parametrize("beside_ours", [False, True])
@pytest.mark.parametrize("kind", ["file", "link", "broken link", "folder"])
@pytest.mark.parametrize("name", [*FILES, "cases", "unfinished"])
def test_what_is_the_users_is_refused_on_entry(tmp_path, name, kind, beside_ours):
    out, path = tmp_path / "out", tmp_path / "out" / name
    out.mkdir()
    if beside_ours:
        publish(PASSES, out)
        path.unlink(missing_ok=True)
    publish(PASSES, tmp_path / "other")
    if kind == "file":
        path.write_text("mine")
    elif kind == "folder" and name in FILES:
        path.mkdir()
    else:
        path.symlink_to(tmp_path / ("other" if kind == "link" else "nowhere") / name)
    before = contents(tmp_path)
    with pytest.raises(CannotGrade, match=f"{name} is in the way"), ReportFolder(out):
        pytest.fail("it was entered")
    assert contents(tmp_path) == before


@pytest.mark.parametrize("early_release", [False, True])
@pytest.mark.parametrize("where", ["\n\n## ", r"\Z"])
def test_an_edited_report_is_the_users(tmp_path, early_release, where):
    publish(PASSES, tmp_path)
    if early_release:
        remove_checksums(tmp_path)
    page = tmp_path / "report.md"
    page.write_text(re.sub(where, r"\n\nMy notes.\g<0>", page.read_text(), count=1))
    with pytest.raises(CannotGrade, match=r"report\.md is in the way"):
        publish(PASSES, tmp_path)
    assert "My notes." in page.read_text()


def test_a_report_without_checksums_is_replaced_even_after_an_interruption(tmp_path):
    publish(report({OUTPUT: "fail", STATE: "error"}, MARKUP), tmp_path)
    remove_checksums(tmp_path)
    publish(report({}, complete=False), tmp_path)
    publish(PASSES, tmp_path)
    assert read_report(tmp_path) == PASSES
    assert list(contents(tmp_path)) == FILES


def test_other_line_ends_are_no_edit(tmp_path):
    publish(report({OUTPUT: "fail"}), tmp_path)
    for file in tmp_path.iterdir():
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    publish(PASSES, tmp_path)
    assert read_report(tmp_path) == PASSES


def test_a_second_run_is_refused_and_an_unused_folder_goes(tmp_path):
    out = tmp_path / "reports" / "mine"
    with ReportFolder(out), pytest.raises(CannotGrade, match="another run is writing"):
        publish(PASSES, out)
    assert not list(tmp_path.iterdir())


def test_stale_cases_go_and_the_users_stay(tmp_path):
    fail(tmp_path, OUTPUT)
    cases = tmp_path / "cases"
    for suffix in ("safetensors", "py"):
        (cases / f"kept.{suffix}").write_bytes((cases / f"{OUTPUT}.{suffix}").read_bytes())
    (cases / f"{STATE}.py").write_text("mine")
    fail(tmp_path, STATE)
    assert set(contents(cases)) == {
        *("kept.safetensors", "kept.py", f"{STATE}.py"),
        *(f"{STATE}.safetensors", f"{STATE}-2.py"),
    }
    assert (cases / f"{STATE}.py").read_text() == "mine"


def test_an_unfinished_run_keeps_the_last_report_and_says_so(tmp_path):
    fail(tmp_path, OUTPUT, value=1)
    before = contents(tmp_path)
    stored = fail(tmp_path, OUTPUT, value=2, complete=False)
    after = contents(tmp_path)
    assert [name for name in before if before[name] != after[name]] == ["junit.xml"]
    assert is_superseded(tmp_path) and read_report(tmp_path / "unfinished") == stored
    (command,) = stored.failures[0].reproduce
    assert casefile.load(command.split()[-1])[1]["x"] == 2

    fail(tmp_path, OUTPUT, value=3)
    assert contents(tmp_path).keys() == before.keys() and not (tmp_path / "unfinished").exists()
    assert casefile.load(tmp_path / "cases" / f"{OUTPUT}.safetensors")[1]["x"] == 3


@pytest.mark.parametrize("later", [None, report({})], ids=["never loaded", "nothing graded"])
def test_junit_is_not_green_for_a_run_that_showed_nothing(tmp_path, later):
    publish(PASSES, tmp_path)
    with ReportFolder(tmp_path) as folder:
        if later:
            folder.write(later)
    junit = xml.parse(tmp_path / "junit.xml")
    assert "The latest run has not finished" in junit.find(".//error").get("message")
    assert len(junit.find(f".//testcase[@name='{OUTPUT}']")) == 0  # the pass is still there
    assert read_report(tmp_path) == PASSES
