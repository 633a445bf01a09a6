"""A property's arguments come from its case, or else from its check's fixtures."""

from hypothesis import strategies as st

from seqconform.conformance.checks.check import Check
from seqconform.conformance.checks.fixtures import Fixtures


def run(holds, case, **makers):
    Check("a.clause", st.just(case), holds, fixtures=Fixtures(makers)).run("the trial", case)


def test_a_fixture_is_made_once_from_entries_fixtures_and_the_trial():
    made, got = [], []

    def double(seed):
        made.append(seed)
        return 2 * seed

    run(
        lambda any_name, double, label: got.extend([any_name, double, label]),
        {"seed": 3},
        double=double,
        label=lambda trial, double: f"{trial} {double}",
        unused=lambda: 1 / 0,
    )
    assert (made, got) == ([3], ["the trial", 6, "the trial 6"])


def test_an_entry_or_a_default_wins_over_a_fixture():
    got = []
    run(
        lambda trial, inputs, others=None: got.extend([inputs, others]),
        {"inputs": "stored"},
        inputs=lambda: "made",
        others=lambda: "made",
    )
    assert got == ["stored", None]
