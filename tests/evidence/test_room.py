"""Cases in which honest rounding is at its worst still leave their limit four times the room."""

import pytest

from evidence.grading import grade
from seqconform.conformance.core.plan import Plan
from seqconform.conformance.numerics import comparator

QUICK = [
    # The least room that was measured in float32.
    ("reference", "float32", 1002, "prizma.window.large-scores"),
    ("compiled", "float32", 1003, "prizma.model.gradients"),
    ("reference", "float32", 1000, "prisme.model.gradient"),
    ("reference", "float32", 1004, "thretnet.recurrent.equation"),
    # Two reads that nearly cancel, each a product with rounded operands.
    ("evidence.variants:prisme_tf32_products", "tf32", 2407, "prisme.readout.large-scores"),
    # A sum of 137 terms that all underflow.
    (
        "evidence.variants:prizma_plain_loops",
        "float16",
        2153,
        "prizma.decoupled-scan.independent-calls",
    ),
    # A key of one channel, drawn as exactly zero.
    ("evidence.variants:prizma_long_chunks", "float16", 2148, "prizma.decoupled-scan.output"),
]
# Seeds of the standard profile, on clauses where rounding is amplified or cancels.
STANDARD = [
    ("evidence.variants:prizma_long_chunks", "float32", 22, "prizma.decoupled-scan.split"),
    (
        "evidence.variants:prizma_narrow_products",
        "bfloat16",
        42,
        "prizma.decoupled-scan.final-state",
    ),
    ("reference", "float32", 4, "prizma.surprise-scan.gradients"),
    ("evidence.variants:prizma_long_chunks", "float32", 102, "prizma.decoupled-scan.gradients"),
    ("evidence.variants:prizma_long_chunks", "float32", 29, "prizma.model.output"),
    ("evidence.variants:thretnet_rearranged", "float32", 42, "thretnet.recurrent.equation"),
    ("evidence.variants:thretnet_numpy_kernels", "float32", 46, "thretnet.parallel.equation"),
    ("evidence.variants:thretnet_chunked", "float32", 86, "thretnet.parallel.gradient"),
    ("evidence.variants:thretnet_chunked", "float32", 37, "thretnet.parallel.gradient"),
]


@pytest.mark.parametrize(
    ("target", "dtype", "seed", "clause", "profile"),
    [(*case, "quick") for case in QUICK] + [(*case, "standard") for case in STANDARD],
)
def test_a_right_implementation_has_room(target, dtype, seed, clause, profile, monkeypatch):
    monkeypatch.setattr(comparator, "COMFORTABLE", 1 / 4)  # or a share below a half is only a bound
    (result,) = grade(Plan(target=target, dtype=dtype, seed=seed, profile=profile), [clause])
    assert result.status == "pass"
    assert result.tightest.used < 1 / 4
