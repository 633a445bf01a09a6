"""`seqconform.grade`, and `seqconform.clause_tests` in a user's own pytest run."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import seqconform
from seqconform.conformance.core.specs import Specs
from tests.test_docs import blocks
from tests.user import CAUSAL, OUTPUT, ROOT, STATE, scan_adapter


def python(*arguments):
    """In a process that knows nothing of the pytest that runs this."""
    clean = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST")}
    ran = subprocess.run([sys.executable, *arguments], env=clean, capture_output=True, text=True)
    return ran.stdout + ran.stderr


def outcomes(printed):
    """By the name that the tests are bound to, and the clause."""
    found = re.findall(r"::(\w+)::test\[(\S+)\] (PASSED|FAILED|SKIPPED|XFAIL)", printed)
    return {(name, clause): outcome for name, clause, outcome in found}


def test_the_api_keeps_every_name_that_was_released():
    released = (ROOT / "tests/stored/api.txt").read_text().split()
    assert sorted(seqconform.__all__) == sorted(released), "add new names; never remove one"
    manual = "".join(
        (ROOT / f"docs/guides/{page}.md").read_text("utf-8") for page in ("write-a-spec", "ci")
    )
    for name in released:
        assert getattr(seqconform, name)
        assert re.search(rf"[`.@]{name}\b", manual), name


def test_a_contract_is_imported_without_the_grader():
    loaded = python("-c", "import sys, seqconform.spec.gdn.contract; print(*sys.modules)").split()
    assert "seqconform" in loaded
    assert not {"seqconform.conformance", "hypothesis", "pytest"} & set(loaded)


def test_the_manuals_examples_run(user):
    in_pytest, in_a_program = blocks("docs/guides/ci.md", "python")
    user.write("my_scan.py", "from seqconform.impls.reference import FRAMEWORK, OPERATIONS as ALL\n"
               "OPERATIONS = {'gdn.scan': ALL['gdn.scan']}")  # fmt: skip
    user.write("test_my_scan.py", in_pytest)
    assert "20 passed" in python(
        "-m", "pytest", "-n2", "-Werror", "-k", "bfloat16 and not sizes and not gradients"
    )
    assert python("-c", in_a_program) == "0 []\n"
    assert (user.folder / "report/report.html").exists()


@pytest.mark.slow
def test_each_clause_is_a_test_with_its_verdict(user):
    user.write("wrong.py", scan_adapter("state = 2 * state"))
    user.write("declining.py", scan_adapter("if q.shape[2] > 9: raise NotImplementedError('long')"))
    user.write("known.toml", f'[failures]\n"{STATE}" = "Doubled."\n"{CAUSAL}" = "Mended since."')
    some = [CAUSAL, "*.gradients"]
    user.write("stale.toml", '[failures]\n"gdn.scan.output" = "Of another kernel."')
    user.write("skipped.toml", '[failures]\n"*.gradients" = "It has none."')
    user.write(
        "test_mine.py",
        f"""\
from seqconform import clause_tests
plain = clause_tests("wrong.py", profile="quick")
known = clause_tests("wrong.py", clause={[STATE, CAUSAL]}, known_failures="known.toml")
declining = clause_tests("declining.py", clause="{OUTPUT}")
only_known = clause_tests("wrong.py", clause="{STATE}", known_failures="known.toml")
only_skipped = clause_tests("wrong.py", clause="*.gradients")
stale = clause_tests("wrong.py", profile="quick", known_failures="stale.toml")
stale_by_a_skip = clause_tests("wrong.py", clause={some}, known_failures="skipped.toml")

def test_inside_a_test():
    tests = clause_tests("wrong.py")
absent = clause_tests("absent.py")
nothing = clause_tests("wrong.py", spec="gdn")
""",
    )
    printed = python("-m", "pytest", "-v", "--basetemp=temp")
    found = outcomes(printed)
    clauses = [each for each in Specs().clauses if each.startswith("prizma.delta-scan.")]
    assert [clause for name, clause in found if name == "plain"] == clauses
    expected = {
        ("plain", OUTPUT): "PASSED",
        ("plain", STATE): "FAILED",
        ("plain", "prizma.delta-scan.gradients"): "SKIPPED",
        ("known", STATE): "XFAIL",
        ("known", CAUSAL): "FAILED",
        ("declining", OUTPUT): "FAILED",
        ("only_known", STATE): "FAILED",
        ("only_skipped", "prizma.delta-scan.gradients"): "FAILED",
        ("stale", "load"): "FAILED",
        ("stale_by_a_skip", "prizma.delta-scan.gradients"): "FAILED",
        ("absent", "load"): "FAILED",
        ("nothing", "load"): "FAILED",
    }
    assert {key: found[key] for key in expected} == expected
    assert "::test_inside_a_test FAILED" in printed
    assert 'SUPPORTS = {"prizma.delta_scan": {"T": range(1, 10)}}' in printed
    assert "smallest input found" in printed
    assert "there is no file absent.py" in printed
    assert user.run(*shlex.split(re.findall(r"seqconform (replay .*)", printed)[0])).status == 1
    assert not (user.folder / ".hypothesis/constants").exists()


def test_tests_that_are_not_bound_to_a_name_are_refused(user):
    start, loop = "import seqconform\n", "for x in 'ab':\n tests = seqconform.clause_tests('a.py')"
    user.write("test_dropped.py", start + "seqconform.clause_tests('a.py')\ndef test(): pass")
    user.write("test_replaced.py", start + loop)
    user.write("test_kept.py", start + loop + "\n globals()[x] = tests")
    printed = python("-m", "pytest")
    assert "pytest would never run these tests" in printed
    assert re.findall(r"(?m)^ERROR (\S+)", printed) == ["test_dropped.py", "test_replaced.py"]


def test_the_adapter_may_be_the_tests_own_file_and_may_crash(user):
    user.write("src/kernels.py", scan_adapter("if q.shape[2] == 3: os._exit(7)"))
    user.write("pytest.ini", "[pytest]\npythonpath = src")
    user.write(
        "tests/test_mine.py",
        "import seqconform\nfrom kernels import FRAMEWORK, OPERATIONS\n"
        f"test_scan = seqconform.clause_tests(__file__, clause='{OUTPUT}')\n"
        "def test_mine(): pass",
    )
    printed = python("-m", "pytest")
    assert "1 failed, 1 passed" in printed
    assert "ended its process with exit status 7" in printed


def test_a_folders_spec_is_graded_in_pytest(user, ema):
    user.write(
        "test_mine.py",
        "import seqconform\nt = seqconform.clause_tests('right.py', spec='ema_spec')",
    )
    assert "9 passed, 2 skipped" in python("-m", "pytest")


@pytest.mark.parametrize("jobs", [1, 2])
def test_grade_returns_a_report_and_leaves_nothing_behind(user, capfd, jobs):
    adapter = user.write("wrong.py", scan_adapter("state = 2 * state"))
    report = seqconform.grade(adapter, clause=[OUTPUT, STATE], jobs=jobs)
    assert (report.exit_status, [each.clause for each in report.failures]) == (1, [STATE])
    assert capfd.readouterr() == ("", "")
    assert {path.name for path in Path().iterdir()} <= {"wrong.py", "__pycache__"}


@pytest.mark.parametrize(
    ("impl", "options", "message"),
    [
        (sys, {}, "not a module"),
        ("reference", {"dtype": "float8"}, "dtype"),
        ("reference", {"profiel": "quick"}, "did you mean profile"),
        ("reference", {"timeout": 0}, "timeout"),
        ("reference", {"spec": "gnd"}, "did you mean gdn"),
        ("adapter.py", {"spec": "gdn"}, "nothing was graded"),
    ],
)
def test_what_cannot_be_graded_raises(user, impl, options, message):
    user.write("adapter.py", scan_adapter())
    with pytest.raises(seqconform.CannotGrade, match=message):
        seqconform.grade(impl, **options)


def test_a_script_that_grades_itself_unguarded_is_stopped(user):
    user.write("mine.py", f"{scan_adapter()}import seqconform\nseqconform.grade(__file__)")
    assert "must do so under `if __name__" in python("mine.py")


def test_a_project_may_have_packages_named_like_our_folders(user):
    for package in ("spec", "conformance", "impls"):
        user.write(f"{package}/__init__.py", "raise RuntimeError('mine')")
    user.write("adapter.py", scan_adapter())
    program = "import seqconform, seqconform.models as m; print(m.PrizmaLM, seqconform.grade)"
    assert "PrizmaLM" in python("-c", program)
    assert "Report:" in python("-m", "seqconform", "grade", "adapter.py", f"--clause={OUTPUT}")


@pytest.mark.parametrize("package", ["spec", "conformance", "impls"])
def test_no_module_has_a_second_name(monkeypatch, package):
    monkeypatch.chdir(ROOT)
    assert f"this package's name is seqconform.{package}" in python("-c", f"import {package}")
