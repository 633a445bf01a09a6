"""No command loses a file of the user's, or takes old files for new."""

import os
import resource
import shutil
import signal
import subprocess

import pytest

import seqconform
from seqconform.conformance.core.ownership import locked
from tests.grader.test_broken_adapters import wait_for
from tests.report.samples import report
from tests.report.test_folder import contents, publish, remove_checksums
from tests.user import OUTPUT, ROOT, SEQCONFORM, only, scan_adapter

VECTORS = ROOT / "tests/stored/vectors-1"
SMALL_SET = ("vectors", "thretnet.head_norm", "--out=vectors", "--max-size=0.05")


@pytest.fixture
def compare(user):
    for name in ("old", "new"):
        publish(report({OUTPUT: "pass"}), user.folder / name)
    return lambda *more: user.call("compare", "old", "new", *more)


@pytest.fixture
def check(user):
    shutil.copytree(ROOT / "tests/stored/vectors-1-outputs", "outputs")
    return lambda *more: user.call("check", VECTORS, "outputs", "--out=out", *more)


@pytest.mark.parametrize(
    "page", ["old/report.json", "old/report.html", "new/badge.svg", "mine.html", "link.html", "old"]
)
def test_compare_replaces_no_report_and_no_page_of_the_users(user, compare, page):
    user.write("mine.html", "<!doctype html>mine")
    compare("--html=page.html")
    (user.folder / "link.html").symlink_to("page.html")
    before = contents(user.folder)
    ran = compare(f"--html={page}")
    assert (ran.status, "choose another --html" in ran.printed) == (2, True)
    assert contents(user.folder) == before


def test_compare_replaces_its_own_page_of_any_release(user, compare):
    assert [compare("--html=page.html").status for _ in range(2)] == [0, 0]
    remove_checksums(user.folder)
    assert compare("--html=page.html").status == 0


def test_compare_does_not_pass_a_report_that_a_stopped_run_left_in_place(user, compare):
    publish(report({}, complete=False), user.folder / "old")
    assert compare().status == 0
    publish(report({}, complete=False), user.folder / "new")
    ran = compare()
    assert (ran.status, "new is out of date" in ran.printed) == (1, True)


def test_check_refuses_outputs_that_were_not_written_again(user, check):
    assert check().status == 0
    first, *others = sorted((user.folder / "outputs").glob("*.safetensors"))
    for file in others:  # the program then crashed
        os.utime(file)
    ran = check()
    assert ran.status == 2
    assert all(each in ran.printed for each in ("1 of 6 files", first.name, "--same-outputs"))
    assert "<error" in (ran.out / "junit.xml").read_text()
    assert check("--same-outputs").status == 0
    os.utime(first)
    assert check().status == 0


def test_check_may_judge_each_clause_in_turn(check):
    clauses = ["gdn.scan.scale", "gdn.scan.output", "gdn.scan.scale"]
    assert [check(*only(each)).status for each in clauses] == [0, 0, 2]


def test_a_refused_check_does_not_use_up_the_outputs(user, check):
    mine = user.write("out/junit.xml", "<testsuites/>")
    assert (check().status, mine.read_text()) == (2, "<testsuites/>")
    mine.unlink()
    assert check().status == 0


def test_vectors_keeps_a_file_that_the_user_wrote_over_and_shares_no_folder(user):
    assert user.call(*SMALL_SET).status == 0
    with locked(user.folder / "vectors"):
        assert "another run is writing" in user.call(*SMALL_SET).printed
    mine = next((user.folder / "vectors").glob("*.safetensors"))
    mine.write_text("mine")
    assert (user.call(*SMALL_SET).status, mine.read_text()) == (2, "mine")


@pytest.mark.parametrize("command", [("init", "gdn.scan", "--language=c"), SMALL_SET])
def test_a_full_disk_changes_nothing(user, command):
    """The header, and each vector, is larger than the limit. The adapter is not."""

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))

    user.call(*SMALL_SET, "--seed=1")
    before = contents(user.folder)
    ran = subprocess.run([SEQCONFORM, *command], preexec_fn=limit_files, capture_output=True)
    assert (ran.returncode, b"File too large" in ran.stderr) == (2, True)
    assert contents(user.folder) == before
    assert user.call(*command).status == 0


def test_a_cancelled_run_shares_no_folder_and_leaves_the_last_report(user):
    out = user.folder / "out"
    publish(report({OUTPUT: "pass"}), out)
    before = contents(out)
    user.write("adapter.py", scan_adapter("open('up', 'w'); time.sleep(120)"))
    with user.start("grade", "adapter.py", "--out=out", *only(OUTPUT)) as process:
        wait_for((user.folder / "up").exists)
        with pytest.raises(seqconform.CannotGrade, match="another run is writing into out"):
            seqconform.grade("adapter.py", out="out")
        process.send_signal(signal.SIGTERM)
        ran = user.finish(process)
    assert (ran.status, "out/unfinished/report.html" in ran.printed) == (130, True)
    assert [name for name in before if before[name] != contents(out)[name]] == ["junit.xml"]
    assert "The latest run has not finished" in (out / "junit.xml").read_text()


def test_an_adapter_whose_name_is_not_text_gets_its_report(user):
    name = os.fsdecode(b"caf\xe9.py")
    user.write(name, scan_adapter())
    ran = user.run("grade", name, "--out=out", "--profile=quick", *only(OUTPUT))
    assert (ran.status, ran.report["implementation"]["name"]) == (0, "caf\\udce9.py")
