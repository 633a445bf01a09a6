"""Cases in which honest rounding is at its worst still leave their limit four times the room."""

import pytest

from conformance.harness.plan import Plan
from evidence.grading import grade


@pytest.mark.parametrize(
    ("target", "dtype", "seed", "clause"),
    [
        # One chunk erases a large entering state, and writes little.
        ("impls.variants:prizma_long_chunks", "float32", 22, "prizma.decoupled-scan.split"),
        (
            "impls.variants:prizma_narrow_products",
            "bfloat16",
            42,
            "prizma.decoupled-scan.final-state",
        ),
        # A gradient at a zero value, at the gate's kink, among very large ones.
        ("reference", "float32", 4, "prizma.surprise-scan.gradients"),
        # A gradient at an empty state, with tiny values.
        ("impls.variants:prizma_long_chunks", "float32", 102, "prizma.decoupled-scan.gradients"),
        # Rotary angles in float32, on a row of 1,030 tokens.
        ("impls.variants:prizma_long_chunks", "float32", 29, "prizma.model.output"),
        # 520 single steps on a bank whose count has stopped growing.
        ("impls.variants:thretnet_rearranged", "float32", 42, "thretnet.recurrent.equation"),
        # A first token whose score is a 760th of its terms, and is summed in two orders.
        ("impls.variants:thretnet_numpy_kernels", "float32", 46, "thretnet.parallel.equation"),
        # The same kind of score as the detached mass, which divides every gradient.
        ("impls.variants:thretnet_chunked", "float32", 86, "thretnet.parallel.gradient"),
        ("impls.variants:thretnet_chunked", "float32", 37, "thretnet.parallel.gradient"),
    ],
)
def test_a_right_implementation_has_room(target, dtype, seed, clause):
    (result,) = grade(Plan(target=target, dtype=dtype, seed=seed), [clause])
    assert result.status == "pass"
    assert result.tightest.used < 1 / 4
