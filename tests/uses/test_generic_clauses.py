"""Every spec gets the clauses on ways of use, whatever its own cases look like."""

import dataclasses
import sys
from types import ModuleType

import numpy as np
import pytest
from hypothesis import strategies as st

import seqconform as sc
from seqconform.conformance.adapters.adapter import Adapter
from seqconform.conformance.adapters.in_process import InProcess
from seqconform.conformance.core.plan import Plan
from seqconform.conformance.core.specs import Specs
from seqconform.conformance.running.clause import grade_clause
from seqconform.conformance.suites.suite import collect
from seqconform.conformance.uses.table import CHECKS
from seqconform.spec import ways_of_use

X = (sc.floats("x", "T", "Values."),)
DOUBLE = sc.Operation(name="toy.double", summary="2x", inputs=X, outputs=X)
RULE = sc.Section("toy", "The rule")
OUTPUT = RULE.stated("double.output", "It doubles.", DOUBLE)
TWICE = ways_of_use.WayOfUse(name="twice", text="Again.", reason="Why not.", builds_on=("out*",))


@sc.check(OUTPUT.id, st.integers(1, 9).map(lambda length: {"length": length}))
def doubles(trial, length):
    trial.same("x", trial.call(DOUBLE, np.ones(length)), np.full(length, 2.0))


def repeats(trial, inputs):
    trial.same("a second x", trial.call(DOUBLE, inputs["x"]), trial.call(DOUBLE, inputs["x"]))


@pytest.fixture
def toy(monkeypatch):
    Specs()  # the built-in specs keep their real clauses
    monkeypatch.setattr(ways_of_use, "WAYS_OF_USE", (TWICE,))
    monkeypatch.setitem(CHECKS, TWICE, lambda subject: subject.check(repeats, examples=3))
    return sc.Spec(name="toy", title="A toy", operations=(DOUBLE,), clauses=(OUTPUT,))


def graded(monkeypatch, spec, double, **declarations):
    module = ModuleType("toy_adapter")
    vars(module).update(FRAMEWORK="numpy", OPERATIONS={DOUBLE.name: double}, **declarations)
    vars(module).update(__file__=__file__, doubles=doubles)
    monkeypatch.setitem(sys.modules, module.__name__, module)
    specs = Specs()
    specs.add(spec)
    adapter = Adapter(Plan(target=module.__name__), InProcess, specs)
    return grade_clause(adapter, collect(spec, module), spec.clauses[-1], explain=False).result


def test_a_spec_gains_the_clause_once(toy):
    for spec in (toy, dataclasses.replace(toy, title="A copy")):
        assert [each.id for each in spec.clauses] == [OUTPUT.id, "toy.double.twice"]
        assert (spec.clauses[1].basis, spec.clauses[1].presumes) == ("protocol", (OUTPUT.id,))


def test_an_authors_clause_of_the_same_id_stays(toy):
    own = RULE.derived("double.twice", "My own.", DOUBLE)
    spec = dataclasses.replace(toy, clauses=(OUTPUT, own))
    assert (spec.clauses, spec.generic) == ((OUTPUT, own), {})


def test_it_is_graded_on_the_first_call_of_the_authors_check(toy, monkeypatch):
    assert graded(monkeypatch, toy, lambda x: 2 * x).status == "pass"
    factors = iter(range(99))
    assert graded(monkeypatch, toy, lambda x: next(factors) * x).status == "fail"


def test_a_declaration_on_its_base_covers_it(toy, monkeypatch):
    result = graded(monkeypatch, toy, abs, UNSUPPORTED={OUTPUT.id: "Not yet."})
    assert (result.status, result.red, "Not yet." in result.message) == ("not_offered", False, True)
