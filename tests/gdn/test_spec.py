"""The gated delta rule's equations and cases."""

from functools import partial

import numpy as np
import pytest

from evidence.grading import grade
from seqconform.conformance.core.plan import Plan
from seqconform.conformance.gdn.part_cases import packed_cases, scan_cases
from seqconform.conformance.gdn.parts import PACKED, SCAN
from seqconform.conformance.numerics import precision
from seqconform.conformance.numerics.oracle import widened
from seqconform.spec.gdn import equations, rearranged
from seqconform.spec.prizma.equations import delta_scan
from tests.drawn import drawn
from tests.test_coverage import seen

CASES = [widened(SCAN.arguments(case["inputs"])) for case in drawn(scan_cases(), 30)]


def assert_close(found, expected):
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other, rtol=0, atol=1e-10 * np.abs(other).max())


def by_prizma(q, k, v, log_decay, beta, state):
    """Prizma reads before it writes, so its queries run a token late, past one idle last write."""
    q, k = (x.repeat(v.shape[2] // k.shape[2], axis=2) for x in (q, k))
    q = np.concatenate([0 * q[:, :1], q], axis=1) / np.sqrt(q.shape[-1])
    k, v, log_decay, beta = (np.concatenate([x, 0 * x[:, :1]], 1) for x in (k, v, log_decay, beta))
    out, last = delta_scan(
        *(x.swapaxes(1, 2) for x in (q, k, v, beta, np.exp(log_decay))), state.mT
    )
    return out.swapaxes(1, 2)[:, 1:], last.mT


def in_chunks(size, fading):
    return partial(rearranged.in_chunks, size, rearranged.at_once, fading)


EQUAL_FORMS = {
    "prizma": by_prizma,
    "chunks of 64": in_chunks(64, rearranged.by_head(rearranged.by_differences)),
    "chunks of 256": in_chunks(256, rearranged.by_head(rearranged.off_by(0))),
}


@pytest.mark.parametrize("form", EQUAL_FORMS)
def test_the_oracle_equals_prizmas_and_its_own_chunked_forms(form):
    for arguments in CASES:
        assert_close(EQUAL_FORMS[form](*arguments), equations.scan(*arguments))


def test_chunks_with_a_decay_for_each_channel_equal_the_token_loop():
    for q, k, v, log_decay, beta, state in CASES[:8]:
        by_channel = log_decay[..., None] * np.linspace(0.1, 1, k.shape[3])
        arguments = q, k, v, by_channel, beta, state
        assert_close(in_chunks(16, rearranged.by_channel)(*arguments), equations.scan(*arguments))


def test_substitution_inverts_within_float32():
    lower = np.tril(np.random.default_rng(0).uniform(-0.3, 0.3, (2, 64, 64)), -1)
    inverse = rearranged.by_substitution(lower)
    np.testing.assert_allclose(inverse, rearranged.at_once(lower), atol=1e-5)


def test_two_tokens_worked_by_hand():
    # S = [[2], [4]] halves to [[1], [2]], which recalls 1 for the key e₀; 0.5 (5 − 1) is written.
    # The second token keeps all, recalls 2 for e₁, and writes 2 (0 − 2).
    q, k = np.ones((1, 2, 1, 2)), np.eye(2).reshape(1, 2, 1, 2)
    v, beta = np.reshape([5.0, 0.0], (1, 2, 1, 1)), np.reshape([0.5, 2.0], (1, 2, 1))
    log_decay, state = np.log([0.5, 1]).reshape(1, 2, 1), np.reshape([2.0, 4.0], (1, 1, 2, 1))
    out, last = equations.scan(q, k, v, log_decay, beta, state)
    assert_close([out.ravel(), last.ravel()], [np.array([5, 1]) / np.sqrt(2), np.array([3, -2])])


def test_a_pack_of_equal_sequences_is_a_batch():
    for *tokens, state in CASES[:10]:
        batch, length = tokens[0].shape[:2]
        offsets = length * np.arange(batch + 1)
        out, last = equations.packed_scan(*map(np.concatenate, tokens), state, offsets)
        assert_close([np.split(out, batch), last], equations.scan(*tokens, state))


@pytest.mark.parametrize("dtype", precision.PRECISIONS)
def test_the_cases_keep_to_the_contract(dtype):
    for case in drawn(packed_cases(empty=("nowhere", "in a run", "all but one")), 60, dtype=dtype):
        with precision.declared(dtype, [PACKED.operation]):
            _, k, v, log_decay, beta, _, offsets = PACKED.arguments(
                precision.stored(case["inputs"])
            )
        assert np.linalg.norm(k.astype(float), axis=-1).max() <= 1 + 1e-7
        assert -30 <= log_decay.min() <= log_decay.max() <= 0 <= beta.min() <= beta.max() <= 2
        assert (offsets[0], offsets[-1], v.shape[1] % k.shape[1]) == (0, len(k), 0)
        assert np.diff(offsets).min() >= 0


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_every_seed_has_empty_single_and_unequal_sequences(seed):
    def lengths(clause):
        return seen(f"gdn.packed-scan.{clause}", lambda c: np.diff(c["inputs"]["offsets"]), seed)

    plain, with_empty = lengths("output"), lengths("empty")
    assert all(each.min() > 0 for each in plain)
    assert any(len(each) > 1 and each.max() == 1 for each in plain)
    assert any(len(set(each)) > 2 and each.max() > 64 for each in plain)
    assert all(any(each[place] == 0 for each in with_empty) for place in (0, 1, -1))
    assert any(each.sum() == len(each) and each.max() > 1 for each in with_empty)


@pytest.mark.parametrize(
    ("variant", "clause", "seed"),
    [
        ("long_chunks", "packed-scan.strong-decay", 700),
        ("long_chunks", "packed-scan.strong-decay", 706),
        ("fused_chunks", "scan.large-beta", 802),
    ],
)
def test_right_chunked_kernels_have_room_on_their_hardest_cases(variant, clause, seed):
    (result,) = grade(Plan(target=f"evidence.variants:gdn_{variant}", seed=seed), [f"gdn.{clause}"])
    assert (result.status, result.tightest.used < 0.5) == ("pass", True)
