"""Grading at each precision, as a user does it."""

import numpy as np
import pytest

from seqconform.conformance.adapters.process import WorkerProcess
from seqconform.conformance.numerics import precision
from seqconform.conformance.suites.suite import built_in_suite
from seqconform.conformance.worker.wire import leaves
from seqconform.spec.architecture import architectures
from tests.drawn import drawn
from tests.graded import result_for
from tests.user import OUTPUT, STATE, only, scan_adapter

ON_TF32 = "evidence.variants:prizma_tf32_products"
GRADIENTS, MODEL = "prizma.delta-scan.gradients", "prizma.model.output"


@pytest.mark.slow
def test_tf32_products_fail_in_float32_with_the_flag_that_passes_them(user):
    grade = ("grade", ON_TF32, "--out=out", "--profile=quick", *only(OUTPUT, GRADIENTS, MODEL))
    ran = user.run(*grade)
    assert ran.status == 1
    for clause in (OUTPUT, GRADIENTS, MODEL):
        assert ran.results[clause]["status"] == "fail"
        assert "--dtype tf32" in ran.results[clause]["message"]
    replayed = user.run("replay", f"out/cases/{OUTPUT}.safetensors", ON_TF32)
    assert (replayed.status, "--dtype tf32" in replayed.printed) == (1, True)
    assert user.run(*grade, "--dtype=tf32").statuses(OUTPUT, GRADIENTS, MODEL) == 3 * ["pass"]


@pytest.mark.parametrize(
    "fault",
    ["out = out * np.float32(1.03)", "out = out * np.float32(1 + 1e-4 * out.shape[2])"],
    ids=["always large", "small on the smallest case"],
)
def test_a_real_fault_is_not_put_down_to_tf32(user, fault):
    result = user.grade(scan_adapter(fault), *only(OUTPUT)).results[OUTPUT]
    assert result["status"] == "fail"
    assert "tf32" not in result["message"].lower()


def test_a_float16_loop_passes_in_float16_and_a_wrong_one_does_not(user):
    options = ("--dtype=float16", *only(OUTPUT, STATE))
    check = "assert out.dtype == np.float16 and np.isfinite(v).all()"
    assert user.grade(scan_adapter(check), *options).statuses(OUTPUT, STATE) == ["pass", "pass"]
    ran = user.grade(scan_adapter("out = out * np.float16(1.03)"), *options)
    assert ran.statuses(OUTPUT, STATE) == ["fail", "pass"]


@pytest.mark.parametrize("spec", architectures())
def test_the_values_drawn_for_float16_fit_it(spec):
    strategies = {id(each.cases): each for each in built_in_suite(spec).checks.values()}
    for check in strategies.values():
        for case in drawn(check.cases, 3, dtype="float16"):
            arrays = filter(precision.is_float_array, leaves(case))
            finite = (each[each != -np.inf] for each in arrays)  # a log decay may be −inf
            assert all(np.abs(each).max(initial=0) < 65504 for each in finite), check.clause


def test_a_loss_is_scaled_so_that_its_gradients_fit_float16(user):
    """Unscaled, this seed's largest true gradient is 89,000."""
    clause = "thretnet.model.fixed-bases"
    ran = user.run(
        "grade", "reference", "--out=out", "--dtype=float16", "--seed=1068", *only(clause)
    )
    assert ran.statuses(clause) == ["pass"]


def test_a_small_fault_in_one_place_is_not_put_down_to_tf32(user):
    source = scan_adapter("out[:, :, 32:33] *= 1.001")
    result = result_for(user.write("adapter.py", source), OUTPUT, explain=True, host=WorkerProcess)
    assert (result.status, "TF32" in result.message) == ("fail", False)
    shown = max(result.counterexample.difference.error_by_position)
    assert result.tightest.used == pytest.approx(shown, rel=0.01)
