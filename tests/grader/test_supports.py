"""An adapter that takes only some sizes is graded on those, and on no others."""

import pytest

from tests.user import CAUSAL, OUTPUT, only, scan_adapter

SIZES = "prizma.delta-scan.sizes"
STRICT = "assert k.shape[3] in (64, 128) and v.shape[3] == 64"
DECLARED = 'SUPPORTS = {"prizma.delta_scan": {"K": [64, 128], "V": [64]}}\n'

# `reference`, behind a guard that ends the process at any size that it has not declared.
GUARDED = """\
import os
from seqconform.impls import reference

FRAMEWORK, SUPPORTS = "torch", {supports!r}

def guarded(name):
    def call(config, *others):
        if any(config[field] not in values for field, values in SUPPORTS[name].items()):
            os._exit(9)
        return reference.OPERATIONS[name](config, *others)
    return call

OPERATIONS = {{name: guarded(name) for name in SUPPORTS}}
"""


def test_a_kernel_is_sent_only_its_sizes_and_the_verdict_names_them(user):
    ran = user.grade(scan_adapter(STRICT) + DECLARED, "--profile=quick")
    assert ran.status == 0
    graded = [each for each in ran.results.values() if each["operations"] == ["prizma.delta_scan"]]
    unshown = [each["clause"] for each in graded if each["status"] != "pass"]
    assert unshown == ["prizma.delta-scan.gradients", "prizma.delta-scan.training"]  # it is NumPy
    assert ran.results[OUTPUT]["sizes"]["K"] == [64, 128]
    for text in (
        ran.printed,
        *((ran.out / f"report.{kind}").read_text() for kind in ("md", "html")),
    ):
        assert "K 64, 128 only" in text


def test_each_combination_of_listed_sizes_is_graded(user):
    fault = "if (k.shape[3], v.shape[3]) == (200, 24): out = 2 * out"
    declared = 'SUPPORTS = {"prizma.delta_scan": {"K": (200, 8, 40), "V": {8, 24}}}'
    assert user.grade(scan_adapter(fault) + declared, *only(SIZES)).statuses(SIZES) == ["fail"]


def test_a_range_bounds_a_size(user):
    guard = "assert q.shape[2] <= 512 and q.shape[3] % 16 == 0"
    declared = 'SUPPORTS = {"prizma.delta_scan": {"T": range(1, 513), "K": range(16, 999, 16)}}'
    ran = user.grade(scan_adapter(guard) + declared, *only(SIZES))
    assert ran.statuses(SIZES) == ["pass"]
    assert "K 16 to 528 in steps of 16; T 1 to 512" in ran.printed


def test_a_clause_that_needs_other_sizes_is_not_offered(user):
    declared = 'SUPPORTS = {"prizma.delta_scan": {"T": [1]}}'
    ran = user.grade(scan_adapter("assert q.shape[2] == 1") + declared, *only(OUTPUT, CAUSAL))
    assert ran.statuses(OUTPUT, CAUSAL) == ["pass", "not_offered"]
    assert "which SUPPORTS leaves out" in ran.printed


@pytest.mark.parametrize(
    ("supports", "clauses"),
    [
        ({"prisme.model": {"head_dim": [64], "n_kv_heads": [2]}}, "prisme.model.equations"),
        ({"prisme.model": {"d_model": [48], "max_budget": [2]}}, "prisme.cache.step"),
        ({"prisme.model": {"workspace_heads": [4]}}, "prisme.bypass.no-slots"),
        ({"prisme.edit": {"workspace_width": [32], "clip": [1.0]}}, "prisme.editor.equations"),
        ({"prizma.model": {"d_model": [32], "n_heads": [4], "rope": [True]}}, "prizma.model.step"),
        ({"thretnet.model": {"vocab": [40], "eor": [3]}}, "thretnet.model.causal"),
    ],
)
def test_a_model_is_graded_on_its_config_fields(user, supports, clauses):
    ran = user.grade(GUARDED.format(supports=supports), "--profile=quick", *only(clauses))
    assert ran.statuses(clauses) == ["pass"]


@pytest.mark.parametrize(
    ("declared", "cause"),
    [
        ("[64]", "SUPPORTS must be a dict like"),
        ('{"K": [64]}', "SUPPORTS must be a dict like"),
        (
            '{"prizma.deltascan": {"K": [64]}}',
            "not in OPERATIONS (did you mean prizma.delta_scan?)",
        ),
        ('{"prizma.delta_scan": {"D": [64]}}', "names 'D', but its sizes are B, H, T, K, V"),
        ('{"prizma.delta_scan": {"K": 64}}', "['K'] must be a list or a range of values"),
        ('{"prizma.delta_scan": {"K": []}}', "['K'] must be a list or a range of values"),
        ('{"prizma.delta_scan": {"K": "64"}}', "['K'] must be a list or a range of values"),
        ('{"prizma.delta_scan": {"K": ["64"]}}', "holds '64'"),
        ('{"prizma.delta_scan": {"K": [64.5]}}', "holds 64.5"),
        ('{"prizma.delta_scan": {"K": [True]}}', "holds True"),
        ('{"prizma.delta_scan": {"K": [0]}}', "holds 0"),
        ('{"prizma.delta_scan": {"K": [[64]]}}', "holds [64], which is not a number or a name"),
        ('{"prizma.delta_scan": {"K": [2**40]}}', "the most is 1,048,576"),
    ],
)
def test_a_malformed_declaration_names_the_cause(user, declared, cause):
    ran = user.grade(f"{scan_adapter()}SUPPORTS = {declared}")
    assert (ran.status, ran.out.exists()) == (2, False)
    assert cause in ran.printed


def test_a_value_that_no_config_has_is_refused(user):
    ran = user.grade(GUARDED.format(supports={"prisme.model": {"head_dim": [63]}}))
    assert ran.status == 2
    assert "holds 63: Input should be a multiple of 2" in ran.printed


def test_running_out_of_memory_on_a_large_case_is_not_a_wrong_result(user):
    hungry = "if q.shape[2] > 8000: kept = np.ones(2**27); time.sleep(5)"
    ran = user.grade(scan_adapter(hungry), "--max-memory=0.5", *only(SIZES, OUTPUT))
    assert (ran.status, *ran.statuses(SIZES, OUTPUT)) == (1, "not_offered", "pass")
    assert "(--max-memory)" in ran.results[SIZES]["message"]
    assert ran.results[SIZES]["declaration"].startswith("SUPPORTS")


@pytest.mark.slow
def test_a_large_case_has_five_timeouts(user):
    for seconds, status in ((1.5, "pass"), (60, "error")):
        slow = scan_adapter(f"if q.shape[2] > 8000: time.sleep({seconds})")
        assert user.grade(slow, "--timeout=1", *only(SIZES)).statuses(SIZES) == [status]
