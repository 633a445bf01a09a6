"""A seed means the same cases, whichever version of hypothesis draws them."""

import hashlib
import json

import numpy as np
import pytest

from seqconform.conformance.suites.suite import built_in_suite
from seqconform.conformance.worker.wire import map_leaves
from seqconform.spec.architecture import architectures
from tests.drawn import drawn

# These change when a check's cases do. They must not change with the version of hypothesis.
DIGESTS = {
    "gdn": "d60602d60967",
    "kda": "834be2e4eabb",
    "lm": "7cab2baf9786",
    "prisme": "6f95e2870adc",
    "prizma": "6ad6f6bbaa33",
    "thretnet": "8cfffc51346b",
}


def outline(leaf):
    """Floats are left out: some come from the equations, whose last bits vary between machines."""
    if isinstance(leaf, np.ndarray):
        return list(leaf.shape) if leaf.dtype.kind == "f" else leaf.tolist()
    return None if isinstance(leaf, float | np.floating) else str(leaf)


@pytest.mark.parametrize("spec", architectures())
def test_a_seed_draws_the_cases_that_it_always_has(spec):
    outlines = {
        clause: map_leaves(outline, drawn(check.cases, 5, f"0 {clause}"))
        for clause, check in built_in_suite(spec).checks.items()
    }
    text = json.dumps(outlines, sort_keys=True)
    assert hashlib.sha256(text.encode()).hexdigest()[:12] == DIGESTS[spec]
