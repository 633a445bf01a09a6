"""Cases in which honest rounding is at its worst still leave their limit four times the room."""

import pytest

from conformance.harness.plan import Plan
from evidence.grading import grade


@pytest.mark.parametrize(
    ("variant", "dtype", "seed", "clause"),
    [
        # One chunk erases a large entering state, and writes little.
        ("prizma_long_chunks", "float32", 22, "prizma.decoupled-scan.split"),
        ("prizma_narrow_products", "bfloat16", 42, "prizma.decoupled-scan.final-state"),
        # Rotary angles in float32, on a row of 1,030 tokens.
        ("prizma_long_chunks", "float32", 29, "prizma.model.output"),
        # 520 single steps on a bank whose count has stopped growing.
        ("thretnet_rearranged", "float32", 42, "thretnet.recurrent.equation"),
        # A first token whose score is a 760th of its terms, and is summed in two orders.
        ("thretnet_numpy_kernels", "float32", 46, "thretnet.parallel.equation"),
        # The same kind of score as the detached mass, which divides every gradient.
        ("thretnet_chunked", "float32", 86, "thretnet.parallel.gradient"),
        ("thretnet_chunked", "float32", 37, "thretnet.parallel.gradient"),
    ],
)
def test_a_right_implementation_has_room(variant, dtype, seed, clause):
    (result,) = grade(Plan(target=f"impls.variants:{variant}", dtype=dtype, seed=seed), [clause])
    assert result.status == "pass"
    assert result.tightest.used < 1 / 4
