"""A failure points at its cause, and at nothing else."""

import pytest

from evidence.grading import grade
from seqconform.conformance.core.plan import Plan
from seqconform.conformance.core.specs import Specs
from tests.graded import result_for
from tests.user import OUTPUT, STATE, only, scan_adapter

LATE_READ = """
q = np.concatenate([q[:, :, :1], q], 2)
k, v, beta = (np.concatenate([x, 0 * x[:, :, :1]], 2) for x in (k, v, beta))
out = right(q, k, v, beta, np.concatenate([alpha, 1 + 0 * alpha[:, :, :1]], 2), given)[0][:, :, 1:]
"""
MODEL = """
from seqconform.impls.reference.prisme.model import PrismeLM
from seqconform.impls.reference.prizma import PrizmaLM

def off_in(model, path):
    def build(config, weights):
        built = model.from_weights(config, weights)
        if path in dict(built.named_modules()):
            built.get_submodule(path).register_forward_hook(lambda module, inputs, y: 1.05 * y)
        return built
    return {{f"{{model.architecture}}.model": build}}

FRAMEWORK, OPERATIONS = "torch", off_in({model}, "{path}")
"""


def scan(body):
    return scan_adapter(body).replace(
        "    out, state = right", "    given = state\n    out, state = right"
    )


@pytest.fixture
def failure(user, monkeypatch):
    monkeypatch.syspath_prepend(user.folder)  # so that the adapter's own entries are undone

    def find(source, clause):
        if not source.startswith("evidence."):
            source = str(user.write("adapter.py", source))
        return result_for(source, clause, explain=True, profile="quick").counterexample

    return find


def test_a_late_read_is_red_only_where_it_is_at_fault(user):
    ran = user.grade(scan(LATE_READ), "--profile=quick")
    failed = {
        name: each["echo_of"] for name, each in ran.results.items() if each["status"] == "fail"
    }
    late = "prizma.delta-scan.read-before-write"
    assert failed == {OUTPUT: None, late: None, "prizma.delta-scan.sizes": OUTPUT}
    assert "FAIL prizma.delta-scan.sizes" not in ran.printed
    assert "each token reads after its own write" in ran.printed
    assert "prizma.delta_scan fails" in ran.printed
    assert "prizma.conv" not in (ran.out / "report.md").read_text("utf-8")


@pytest.mark.parametrize(
    "mutant", ["prisme_model_without_cost", "thretnet_lift_by_padding", "prizma_gate_cap_fixed"]
)
def test_a_wrong_equation_breaks_no_rule_of_purity(mutant):
    rules = ("inputs-unchanged", "independent-calls", "views")
    clauses = [each for each in Specs().clauses if each.endswith(rules)]
    results = list(grade(Plan(target=f"evidence.mutants:{mutant}", profile="quick"), clauses))
    assert {each.status for each in results} == {"pass"}


def test_a_nan_left_by_an_earlier_call_breaks_the_independence_of_calls(user):
    body = """
    earlier = right.__dict__.get("q")
    if earlier is not None and earlier.shape == q.shape and not np.array_equal(earlier, q):
        out = out * np.nan
    else:
        right.q = q.copy()
    """
    clause = "prizma.delta-scan.independent-calls"
    ran = user.grade(scan_adapter(body), *only(clause))
    assert ran.results[clause]["status"] == "fail"


def test_the_summary_leaves_out_the_specs_that_the_run_left_out(user):
    source = "from seqconform.impls.reference import FRAMEWORK, OPERATIONS"
    ran = user.grade(source, "--profile=quick", *only(OUTPUT))
    assert "prizma.delta_scan conforms with limits" in ran.printed
    assert "nothing graded" not in ran.printed


@pytest.mark.parametrize(
    ("body", "clause", "slip"),
    [
        ("state = state.swapaxes(2, 3).reshape(state.shape)", STATE, "returned transposed"),
        ("out = out / np.float32(q.shape[3] ** 0.5)", OUTPUT, "extra scale"),
        ("out = right(q, k, v, beta, alpha, 0 * given)[0]", OUTPUT, "initial state is ignored"),
        ("out = 1.01 * out", OUTPUT, None),
        ("out = 0 * out", OUTPUT, None),  # on one token, this is also what ignoring the state gives
    ],
)
def test_a_slip_is_named_only_if_the_numbers_match(failure, body, clause, slip):
    notes = failure(scan(body), clause).diagnosis
    assert len(notes) == bool(slip)
    assert all(slip in note for note in notes)


def test_the_other_rotary_layout_is_named_with_its_declaration(failure, user):
    source = """
from evidence.variants import prisme_reads_rotary_pairs_neighbours as variant
FRAMEWORK, OPERATIONS = "torch", variant.OPERATIONS
"""
    slip, place = failure(source, "prisme.model.equations").diagnosis
    assert 'READINGS = {"prisme.rotary-pairs": "neighbours"}' in slip
    assert place.endswith("layer 0, attention")


@pytest.mark.parametrize(
    ("model", "path", "clause", "place"),
    [
        ("PrizmaLM", "blocks.1.mlp", "prizma.model.output", "layer 1, MLP"),
        ("PrismeLM", "editor.mlp", "prisme.model.correction", "the editor's MLP"),
    ],
)
def test_the_first_part_that_departs_is_named(failure, model, path, clause, place):
    example = failure(MODEL.format(model=model, path=path), clause)
    assert example.diagnosis == (f"first part that departs from the equations: {place}",)
    assert ("n_layers" in example.inputs["config"]) == place.startswith("layer 1")
    assert "vocab" not in example.inputs["config"]


def test_only_the_config_fields_that_matter_are_shown(failure):
    example = failure("evidence.mutants:prizma_extra_keys_rotated", "prizma.model.output")
    shown = {word.partition("=")[0] for word in example.inputs["config"].split() if "=" in word}
    assert shown == {"n_delta", "rope", "use_workspace"}


def test_the_largest_error_is_given_beside_the_first(failure):
    source = scan("if out.shape[2] > 2:\n    out[0, 0, 1, 0] += 0.5\n    out[0, 0, 2, 0] += 7")
    difference = failure(source, OUTPUT).difference
    assert ("T=1" in difference.where, "T=2" in difference.largest.where) == (True, True)
    assert float(difference.largest.actual) - float(difference.largest.expected) == pytest.approx(7)


def test_a_failure_that_does_not_repeat_is_labelled(user):
    body = "CALLS.append(1)\nout = out + (len(CALLS) == 5)"
    ran = user.grade(scan_adapter(body) + "CALLS = []", *only(OUTPUT))
    assert (ran.status, ran.results[OUTPUT]["counterexample"]["flaky"]) == (1, True)
    assert "flaky" in ran.printed
    assert "flaky" not in user.grade(scan_adapter("out = out + 1"), *only(OUTPUT)).printed


def test_one_broken_function_is_told_once(user):
    ran = user.grade(scan_adapter("raise KeyError('x')"), "--profile=quick")
    assert ran.printed.count("smallest input found") == 1
    assert f"The same happens in {STATE}" in ran.printed
