"""Exit 0 means shown: anything that was neither shown nor declared before the run is red."""

from xml.etree import ElementTree

import pytest

import seqconform
from seqconform.conformance.report import junit, pages, verdict
from tests.user import CAUSAL, OUTPUT, STATE, only, scan_adapter

GRADIENTS, VIEWS, SIZES = (f"prizma.delta-scan.{name}" for name in ("gradients", "views", "sizes"))
IN_TORCH = """
import torch
from seqconform.impls.reference.prizma.adapter import OPERATIONS as RIGHT

def scan(q, k, v, beta, alpha, state):
    out, state = RIGHT["prizma.delta_scan"](q, k, v, beta, alpha, state)
    if q.shape[2] > {shortest}:
        out, state = out.detach(), state.detach()
    return out, state

FRAMEWORK, OPERATIONS = "torch", {{"prizma.delta_scan": scan}}
"""
# The lift's equation depends on our readings. Each call of this one is wrong, or worse.
LIFT = """
import ctypes
from seqconform.impls.reference.thretnet.adapter import OPERATIONS as RIGHT

def lift(x, *others):
    out = 1.01 * RIGHT["thretnet.lift"](x, *others)
    if x.shape[1] > 2:
        {worse}
    return out

FRAMEWORK = "torch"
OPERATIONS = {{"thretnet.lift": lift, "thretnet.shock": RIGHT["thretnet.shock"]}}
"""


def graded(user, source, *clauses, **options):
    return seqconform.grade(user.write("adapter.py", source), clause=clauses, **options)


def badge(report):
    return ElementTree.fromstring(pages.render_badge(report)).get("aria-label")


@pytest.mark.parametrize(
    ("source", "clause", "line", "shown"),
    [
        (
            scan_adapter("if q.shape[2] > 8: raise NotImplementedError"),
            OUTPUT,
            'SUPPORTS = {"prizma.delta_scan": {"T": range(1, 9)}}',
            "T from 1 to 8",
        ),
        (
            scan_adapter("if q.shape[3] != 16: raise NotImplementedError"),
            OUTPUT,
            'SUPPORTS = {"prizma.delta_scan": {"K": [16]}}',
            "K = 16",
        ),
        (
            scan_adapter("if q.shape[2] > 4500: raise MemoryError"),
            SIZES,
            'SUPPORTS = {"prizma.delta_scan": {"T": range(1, ',
            "T from 1 to",
        ),
        (scan_adapter("if not k.flags.c_contiguous: [][0]"), VIEWS, "VIEWS = False", "no views"),
        (IN_TORCH.format(shortest=0), GRADIENTS, "GRADIENTS = False", "no gradients"),
        (
            IN_TORCH.format(shortest=64),
            GRADIENTS,
            f'UNSUPPORTED = {{"{GRADIENTS}": "REASON"}}',
            f"unsupported: {GRADIENTS}",
        ),
    ],
    ids=["short", "one width", "memory", "views", "detached", "detached when long"],
)
def test_it_is_red_until_the_line_that_it_gives_is_added(user, source, clause, line, shown):
    report = graded(user, source, clause, STATE)
    (result,) = (each for each in report.failures if each.clause == clause)
    assert (report.exit_status, bool(report), result.outcome) == (1, False, "inconclusive")
    assert result.declaration.startswith(line)
    assert (
        result.declaration in ElementTree.fromstring(junit.render(report)).find(".//failure").text
    )
    assert "inconclusive" in badge(report)

    report = graded(user, f"{source}\n{result.declaration}", clause, STATE)
    assert (report.exit_status, bool(report)) == (0, True)
    assert verdict.tally(report).verdict == "conforms with limits"
    assert shown in badge(report)
    assert shown in " ".join(verdict.limits(report, "prizma"))


@pytest.mark.parametrize(
    ("worse", "reading", "level", "status", "against_the_document"),
    [
        ("pass", "", "document", 1, "unverified"),
        ("pass", "other", "reading", 0, "unverified"),
        ("ctypes.string_at(0)", "other", "document", 1, "fails"),
        ("out = out * float('nan')", "other", "reading", 1, "fails"),
        ("out = out[..., 1:]", "other", "reading", 1, "fails"),
    ],
)
def test_only_finite_numbers_can_be_a_reading(
    user, worse, reading, level, status, against_the_document
):
    declared = f"READINGS = {{'thretnet.dct-columns': '{reading}'}}" if reading else ""
    source = LIFT.format(worse=worse) + declared
    report = graded(user, source, "thretnet.lift.equation", "thretnet.shock.equation", level=level)
    assert report.exit_status == status
    assert verdict.tally(report, level="document").verdict == against_the_document


def test_another_reading_excuses_only_the_operations_that_it_can_change(user):
    source = LIFT.format(worse="pass") + "READINGS = {'thretnet.final-norm': 'other'}"
    report = graded(user, source, "thretnet.lift.equation", "thretnet.shock.equation")
    assert [(x.clause, x.status) for x in report.failures] == [("thretnet.lift.equation", "fail")]


def test_supports_does_not_excuse_a_clause_that_nans_leave_unjudged(user):
    source = scan_adapter("state = state * np.nan")
    source += "SUPPORTS = {'prizma.delta_scan': {'K': [8]}}"
    clauses = [f"prizma.delta-scan.{name}" for name in ("independent-calls", "inputs-unchanged")]
    failures = graded(user, source, *clauses).failures
    assert [(each.clause, each.outcome) for each in failures] == [(clauses[0], "inconclusive")]


@pytest.mark.parametrize(
    ("line", "options", "complaint"),
    [
        (
            "OPERATIONS['PRIZMA.causal_conv'] = scan",
            ["--spec=prizma"],
            "did you mean prizma.causal",
        ),
        ("OPERATIONS['mine.causal_conv'] = scan", ["--spec=prizma"], "unknown operation"),
        ("OPERATIONS['prizma_conv'] = scan", only(OUTPUT), "unknown operation"),
        ("BACKWARDS = {'prizma.delta_scan': scan}", [], "did you mean BACKWARD?"),
        ("supports = {'prizma.delta_scan': {'K': [8]}}", [], "did you mean SUPPORTS?"),
        ("LOAD_WEIGHTS = False", [], "did you mean LOADS_WEIGHTS?"),
        ("GRADIENTS = 'False'", [], "must be True or False"),
        ("UNSUPPORTED = {'prizma.delta-scan.view': 'No.'}", [], f"did you mean {VIEWS}?"),
        ("UNSUPPORTED = {'*.views': ' '}", [], "needs a reason"),
        ("", only(OUTPUT, "gdn.scan.output"), "--clause gdn.scan.output selects no clause"),
        ("", [*only(OUTPUT, VIEWS), "--level=document"], f"--clause {VIEWS} selects no clause"),
        ("", ["--spec=prizma", "--spec=gdn"], "--spec gdn selects no clause"),
    ],
)
def test_nothing_that_is_named_is_dropped_in_silence(user, line, options, complaint):
    user.write("adapter.py", scan_adapter() + line)
    ran = user.call("grade", "adapter.py", *options)
    assert (ran.status, complaint in ran.printed) == (2, True), ran.printed


def test_names_that_only_resemble_a_declaration_are_left_alone(user):
    others = "VERSION = '1'\nSUPPORTED = [64]\nbackward = scan\nOPERATIONS['ema.average'] = scan"
    report = graded(user, scan_adapter() + others, CAUSAL)
    assert report.exit_status == 0
    assert "not loaded: ema.average" in " ".join(verdict.limits(report, "prizma"))


def test_a_misspelt_optional_method_is_named(user):
    source = """
class Model:
    def __init__(self, config, weights): ...
    def extend_paded(self): ...
FRAMEWORK, OPERATIONS = "numpy", {"prizma.model": Model}
"""
    (failure,) = graded(user, source, "prizma.serving.padded").failures
    assert "extend_paded (did you mean extend_padded?)" in failure.message


def test_a_backward_pass_for_only_some_operations_is_a_declaration(user):
    source = scan_adapter() + "OPERATIONS['prizma.additive_scan'] = scan\n"
    source += "BACKWARD = {'prizma.additive_scan': scan}"
    report = graded(user, source, GRADIENTS, CAUSAL)
    assert report.exit_status == 0
    assert "no backward pass for prizma.delta_scan" in " ".join(verdict.limits(report, "prizma"))


def test_narrower_sizes_stand_on_the_badge_and_are_a_regression(user):
    narrow = scan_adapter() + "SUPPORTS = {'prizma.delta_scan': {'K': %s}}"
    sources = {"all": scan_adapter(), "some": narrow % "range(1, 99)", "one": narrow % "[1]"}
    reports = {name: graded(user, each, OUTPUT, out=name) for name, each in sources.items()}
    assert "conforms with limits: 1 of 1 clause; K = 1; no gradients; 15 not run" in badge(
        reports["one"]
    )
    pairs = {("all", "some"): 1, ("some", "one"): 1, ("one", "some"): 0, ("some", "all"): 0}
    assert {pair: user.call("compare", *pair).status for pair in pairs} == pairs


def test_a_coarser_precision_is_a_regression(user):
    for dtype in ("float32", "tf32"):
        graded(user, scan_adapter(), CAUSAL, out=dtype, dtype=dtype)
    assert user.call("compare", "float32", "tf32").status == 1
    assert user.call("compare", "tf32", "float32").status == 0


def test_replay_does_not_pass_a_case_on_results_of_zeros(user):
    leak = scan_adapter("out = out * (1 + v.sum(2, keepdims=True))")
    (failure,) = graded(user, leak, CAUSAL, out="out").failures
    for body, status in {"pass": 0, "out = 0 * out": 2, "raise NotImplementedError": 2}.items():
        user.write("other.py", scan_adapter(body))
        assert user.run("replay", f"out/{failure.counterexample.file}", "other.py").status == status


@pytest.mark.parametrize("body", ["os._exit(0)", "ctypes.CDLL(None).exit(0)", "sys.exit(0)"])
def test_replay_does_not_pass_code_that_ends_the_process(user, body):
    (failure,) = graded(user, scan_adapter("state = 2 * state"), STATE, out="out").failures
    user.write("other.py", scan_adapter(body))
    assert user.run("replay", f"out/{failure.counterexample.file}", "other.py").status == 1


def test_a_declaration_beside_adapter_for_counts(user):
    user.write("inner.py", scan_adapter() + f"UNSUPPORTED = {{'{STATE}': 'Inner.'}}")
    source = f"import inner\nadapter_for = lambda: inner\nUNSUPPORTED = {{'{OUTPUT}': 'Outer.'}}"
    report = graded(user, source, OUTPUT, STATE, CAUSAL)
    assert report.implementation.unsupported == {STATE: "Inner.", OUTPUT: "Outer."}
