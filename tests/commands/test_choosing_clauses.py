"""-x, --exclude and --last-failed."""

import pytest

from tests.user import CAUSAL, OUTPUT, STATE, only, scan_adapter

THREE = (OUTPUT, STATE, CAUSAL)
WRONG_STATE = scan_adapter("state = 2 * state")


def grade(user, source, *options):
    user.write("adapter.py", source)
    return user.call("grade", "adapter.py", "--out=out", "--profile=quick", *options)


def graded(ran):
    return {name: it["status"] for name, it in ran.results.items() if it["status"] != "not_offered"}


def test_the_first_failure_stops_the_run_and_can_be_graded_alone_again(user):
    ran = grade(user, WRONG_STATE, "-x", *only(*THREE))
    assert (ran.status, graded(ran)) == (1, {OUTPUT: "pass", STATE: "fail"})
    assert "stopped at its first failure" in ran.results[CAUSAL]["message"]

    other = grade(user, scan_adapter(), "--last-failed", "--seed=1")
    assert other.status == 2
    assert "had --seed 0" in other.printed

    mended = grade(user, scan_adapter(), "--last-failed")
    assert (mended.status, graded(mended)) == (0, {STATE: "pass"})
    assert "conforms with limits" in mended.printed

    idle = grade(user, scan_adapter(), "--last-failed")
    assert idle.status == 2
    assert "none of the chosen clauses failed" in idle.printed


def test_jobs_stop_at_the_first_failure_too(user):
    ran = grade(user, scan_adapter("raise ValueError"), "-x", "--jobs=2")
    assert (ran.status, list(graded(ran).values())) == (1, ["error"])


def test_an_excluded_clause_is_not_graded_and_limits_the_verdict(user):
    ran = grade(user, WRONG_STATE, *only("prizma.delta-scan.[of][ui]*"), f"--exclude={STATE}")
    assert (ran.status, graded(ran)) == (0, {OUTPUT: "pass"})
    assert "conforms with limits" in ran.printed


@pytest.mark.parametrize(
    ("option", "cause"),
    [("--exclude=prizma.delta-scan.casual", "did you mean"), ("--last-failed", "no report in out")],
)
def test_a_choice_that_cannot_be_followed_is_refused(user, option, cause):
    ran = grade(user, scan_adapter(), option)
    assert ran.status == 2
    assert cause in ran.printed
