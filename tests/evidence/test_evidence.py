"""The commands that measure the suite can themselves fail."""

import csv
import dataclasses
from collections import Counter

import pytest
from typer.testing import CliRunner

from evidence import __main__ as commands
from evidence import catalog, mutants, records, variants
from evidence.false_alarms import drawn_runs
from seqconform.conformance.core.specs import Specs
from seqconform.impls.reference import OPERATIONS
from tests.user import OUTPUT

WRONG = catalog.entries(mutants.__name__)["prizma_keys_in_float16"]
ONE_RUN = ("--kind=kernels", "--runs=1", "--dtype=float32", "--clause=*.output")


@pytest.fixture
def evidence(user, monkeypatch):
    monkeypatch.setattr(records, "in_parallel", lambda function, tasks, jobs: map(function, tasks))
    monkeypatch.setattr(commands, "start_job", lambda scratch: None)
    return lambda *words: CliRunner().invoke(commands.app, words, catch_exceptions=False)


def plant(monkeypatch, package, entry):
    monkeypatch.setitem(catalog.entries(package.__name__), entry.name, entry)
    monkeypatch.setitem(catalog.entries(f"{package.__name__}.{entry.spec}"), entry.name, entry)


def test_every_clause_is_aimed_at_by_a_mutant():
    aimed = {
        clause for each in catalog.entries(mutants.__name__).values() for clause in each.breaks
    }
    assert aimed == {
        each.id for each in Specs().clauses.values() if each.subject == "implementation"
    }


@pytest.mark.slow
def test_a_caught_mutant_and_a_right_variant_give_the_room_on_each_side(evidence, user):
    assert evidence("mutants", f"--only={WRONG.name}", "--seeds=2").exit_code == 0
    with (user.folder / "reports/mutants/matrix.csv").open() as file:
        assert {row["clause"]: row[WRONG.name] for row in csv.DictReader(file)}[OUTPUT] == "2 of 2"
    right = ("--only=gdn_conv_by_torch", "--runs=1", "--profile=quick", "--clause=*.output")
    assert evidence("variants", *right).exit_code == 0
    lines = evidence("limits").output.splitlines()
    assert lines[2].startswith("| float32 | 2 of 2 | 1 | 0 | ")
    assert WRONG.name in lines[-1]


def test_a_fault_that_a_coarse_precision_hides_is_listed(evidence):
    result = evidence("mutants", f"--only={WRONG.name}", "--dtype=bfloat16")
    assert (result.exit_code, "Caught in 0 of 1 runs" in result.output) == (0, True)


def test_a_survivor_fails_the_run(evidence, monkeypatch):
    right = {"prizma.causal_conv": OPERATIONS["prizma.causal_conv"]}
    plant(monkeypatch, mutants, dataclasses.replace(WRONG, name="prizma_no", build=lambda: right))
    result = evidence("mutants", "--only=prizma_no")
    assert result.exit_code == 1
    assert "SURVIVED: prizma_no" in result.output


def test_a_false_alarm_fails_the_run(evidence, monkeypatch):
    plant(monkeypatch, variants, WRONG)
    result = evidence("variants", f"--only={WRONG.name}", *ONE_RUN)
    assert result.exit_code == 1
    assert "FALSE ALARM" in result.output


def test_a_resumed_run_keeps_its_records_and_their_verdict(evidence, monkeypatch):
    plant(monkeypatch, variants, WRONG)
    first = evidence("variants", f"--only={WRONG.name}", *ONE_RUN)
    monkeypatch.setattr(commands, "grade_right", lambda run: pytest.fail("it was graded again"))
    again = evidence("variants", f"--only={WRONG.name}", *ONE_RUN, "--resume")
    assert (again.exit_code, again.output) == (1, first.output)


def test_runs_take_the_precisions_in_turn_on_seeds_of_their_own():
    runs = drawn_runs("models", ["float32", "bfloat16"], "*", 12, first_seed=7)
    assert [run.plan.seed for run in runs] == list(range(7, 19))
    assert set(Counter((run.plan.dtype, run.operation) for run in runs).values()) == {2}
