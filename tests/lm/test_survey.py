"""The survey's records, its confirmation of scripts, and its table."""

import pytest
from typer.testing import CliRunner

from evidence.survey import __main__ as commands
from evidence.survey import confirming, grading, page, records
from evidence.survey.records import Confirmation, Surveyed
from evidence.survey.table import Cause, Table, causes_of
from seqconform.conformance.core.plan import LIBRARIES, Plan
from seqconform.conformance.core.results import Counterexample
from seqconform.conformance.suites.results import result_of
from seqconform.spec.lm.contract import ARCHITECTURE
from tests.user import ROOT

SHOWN = Confirmation(shown=True, output="Off by 0.4")
RESTART = Cause(
    title="<b>The scan restarts",
    source="mamba.py",
    explanation="It drops the state.",
    models=("mam*",),
    clauses=("lm.cache.split",),
)


def result(name, status, message="", script="", **details):
    (clause,) = (each for each in ARCHITECTURE.clauses if each.id == f"lm.{name}")
    example = Counterexample(inputs={}, script=script) if script else None
    return result_of(ARCHITECTURE, clause, status, message, counterexample=example, **details)


def record(model, *results, unshown=(), **fields):
    shown = {x.clause: SHOWN for x in results if x.counterexample and x.clause not in unshown}
    fields = {"library": "mlx-lm", "version": "0", "seed": 0, "dtype": "float32", **fields}
    return Surveyed(model=model, results=results, confirmations=shown, **fields)


def test_a_red_cell_counts_only_with_its_script_and_its_cause():
    mamba = record(
        "mamba",
        result("cache.step", "pass"),
        result("cache.split", "fail", script="assert <x>"),
        result("generate.second-turn", "fail", script="x", echo_of="lm.cache.split"),
        result("cache.resize", "error", script="x"),
        result("cache.fork", "fail", script="x"),
        result("forward.packed", "not_offered", script="x", observed="silently wrong"),
        result("cache.rollback", "not_offered", observed="refused"),
        unshown=["lm.cache.fork"],
    )
    table = Table(
        "mlx-lm",
        [mamba, record("bitnet", ungraded="it needs Metal")],
        [RESTART],
        ["mamba", "bitnet", "jamba"],
    )
    kinds = [cell.kind for cell in table.rows["mamba"]]
    assert kinds == ["pass", "wrong", "follows", "crash", "unconfirmed", "silent", "refused"]
    assert [(cause, len(cells)) for cause, cells in table.by_cause] == [(RESTART, 2)]
    assert [x.result.clause for x in table.unexplained] == ["lm.cache.resize", "lm.cache.fork"]
    assert page.summary(table)[1:] == ["1 of 3", "1", "1", "0", "1", "0"]
    assert table.not_run == ["jamba"]
    for text in (page.render_html([table]), page.render_markdown([table])):
        assert "it needs Metal" in text and "&lt;b&gt;The scan restarts" in text
    assert "assert &lt;x&gt;" in page.render_html([table])


@pytest.mark.parametrize(("echo_of", "kind"), [("lm.cache.step", "follows"), (None, "unconfirmed")])
def test_a_failure_without_a_script_is_settled_only_by_a_plainer_one(echo_of, kind):
    failure = result("serving.callers", "fail", echo_of=echo_of).model_copy(
        update={"counterexample": Counterexample(inputs={})}
    )
    table = Table("mlx-lm", [record("mamba", failure, unshown=[failure.clause])], [], ["mamba"])
    assert [cell.kind for cell in table.cells] == [kind]


@pytest.mark.parametrize(
    ("status", "script", "shown"),
    [
        ("fail", "assert 1 < 0", True),
        ("fail", "assert 0 < 1", False),
        ("fail", "undefined", False),
        ("error", "{}[0]", True),
        ("error", "undefined", False),
    ],
)
def test_a_script_confirms_only_by_failing_as_the_clause_did(status, script, shown):
    failure = result("cache.step", status, "step raised KeyError: 0", script)
    assert confirming.confirm(failure, preloaded=[]).shown == shown


def test_a_run_resumes_after_the_types_that_have_a_current_record(tmp_path, monkeypatch):
    def survey(plan):
        return record(plan.model, version=records.version("mlx-lm"), seed=plan.seed)

    monkeypatch.setattr(grading, "model_types", lambda library: ["a", "b", "c"])
    monkeypatch.setattr(commands, "in_parallel", lambda _, plans, jobs: map(survey, plans))

    def graded(*arguments):
        ran = CliRunner().invoke(
            commands.app, ["run", "mlx-lm", f"--records={tmp_path}", *arguments]
        )
        return [line.partition(",")[0] for line in ran.output.splitlines()]

    assert [graded("b"), graded(), graded(), graded("a", "--seed=1")] == [
        ["b"],
        ["a", "c"],
        [],
        ["a"],
    ]


def test_one_worker_serves_each_type_until_it_crashes(user, monkeypatch):
    user.write(
        "library.py",
        """import os
from numpy_model import numpy_right
def adapter_for(model):
    print(os.getpid(), file=open("pids", "a"))
    if model == "fatal":
        os._exit(3)
    if model == "unknown":
        raise SystemExit("there is no such type")
    return numpy_right
""",
    )
    user.write("numpy_model.py", (ROOT / "tests/lm/numpy_model.py").read_text("utf-8"))
    monkeypatch.setattr(grading, "version", lambda library: "0")
    surveyor = grading.Surveyor()
    found = [
        surveyor.survey(Plan(target="library.py", model=model, clauses=("lm.cache.step",)))
        for model in ("first", "second", "fatal", "last", "unknown")
    ]
    passes = [sum(each.status == "pass" for each in record.results) for record in found]
    assert passes == [1, 1, 0, 1, 0]
    assert "exit status 3" in found[2].ungraded and found[4].ungraded == "there is no such type"
    first, second, fatal, last, unknown = (user.folder / "pids").read_text().split()
    assert first == second == fatal != last == unknown


@pytest.mark.parametrize("library", LIBRARIES)
def test_each_cause_names_clauses_that_exist(library):
    for cause in causes_of(library):
        for pattern in cause.clauses:
            alone = cause.model_copy(update={"models": ("*",), "clauses": (pattern,)})
            assert any(alone.covers("any", each.id) for each in ARCHITECTURE.clauses), pattern
