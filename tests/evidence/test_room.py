"""Cases in which honest rounding is at its worst still leave their limit three times the room."""

import pytest

from conformance.harness.plan import Plan
from evidence.grading import grade


@pytest.mark.parametrize(
    ("target", "dtype", "seed", "clause"),
    [
        # The least room that was measured in float32.
        ("reference", "float32", 1002, "prizma.window.large-scores"),
        ("compiled", "float32", 1003, "prizma.model.gradients"),
        ("reference", "float32", 1000, "prisme.model.gradient"),
        ("reference", "float32", 1004, "thretnet.recurrent.equation"),
        # Two reads that nearly cancel, each a product with rounded operands.
        ("impls.variants:prisme_tf32_products", "tf32", 2407, "prisme.readout.large-scores"),
        # A sum of 137 terms that all underflow.
        (
            "impls.variants:prizma_plain_loops",
            "float16",
            2153,
            "prizma.decoupled-scan.independent-calls",
        ),
        # A key of one channel, drawn as exactly zero.
        ("impls.variants:prizma_long_chunks", "float16", 2148, "prizma.decoupled-scan.output"),
    ],
)
def test_a_right_implementation_has_room(target, dtype, seed, clause):
    (result,) = grade(Plan(target=target, dtype=dtype, seed=seed, profile="quick"), [clause])
    assert result.status == "pass"
    assert result.tightest.used < 1 / 3
