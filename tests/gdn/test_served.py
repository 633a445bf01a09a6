"""The served scans, the convolution and `kda`: their equations, their cases, and right kernels."""

import itertools
import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import evidence.variants
from evidence.grading import grade
from evidence.mutants.tools import wrap
from seqconform import Part, check, sigmoid
from seqconform.conformance.core.plan import Plan
from seqconform.conformance.gdn.parts import SCANS
from seqconform.conformance.gdn.scans import Scan
from seqconform.conformance.gdn.step_cases import exact_pairs
from seqconform.spec.gdn import convolution, equations, operations
from seqconform.spec.kda import operations as kda
from tests.graded import result_for
from tests.test_coverage import seen


def test_a_fused_step_in_a_pool_worked_out():
    # k = (3, 4) becomes (0.6, 0.8), and q = (0, 2) becomes (0, 1). The decay is exp(−2 ln 2) = 1/4,
    # so S = (4, 8) fades to (1, 2) and recalls 2.2. Half of 4.2 − 2.2 is written.
    q, k = (np.tile(x, (2, 1, 1)) for x in ([0.0, 2.0], [3.0, 4.0]))
    v, a, b = np.full((2, 1, 1), 4.2), np.ones((2, 1)), np.zeros((2, 1))
    pool = np.reshape([7.0, 7.0, 4.0, 8.0], (2, 1, 2, 1))
    rest = np.log([2.0]), np.array([-1.0]), pool, np.array([-1, 1]), np.arange(3)
    out, after = SCANS[operations.POOLED_SCAN].part.equation(q, k, v, a, b, *rest)
    assert out.ravel() == pytest.approx([0, 2.8 / math.sqrt(2)])
    assert after.ravel() == pytest.approx([7, 7, 1.6, 2.8])


def test_each_channels_decay_fades_its_row():
    nothing, log_decay = np.zeros((1, 1, 1, 2)), np.reshape([math.log(0.5), -np.inf], (1, 1, 1, 2))
    arguments = nothing, nothing, nothing, log_decay, np.ones((1, 1, 1)), np.ones((1, 1, 2, 2))
    assert equations.scan(*arguments)[1].ravel() == pytest.approx([0.5, 0.5, 0, 0])


@pytest.mark.parametrize(("history", "kept"), [([2, 3], [3, 4]), ([99, 2, 3], [2, 3, 4])])
def test_a_convolution_worked_out(history, kept):
    x, weight = np.full((1, 1, 1), 4.0), np.array([[1, 0.1, 0.01]])
    out, last = convolution.conv(x, weight, np.array([-1.0]), 1, np.array([[history]], float))
    assert (out.item(), last.ravel().tolist()) == (pytest.approx(1.34 * sigmoid(1.34)), kept)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_single_steps_products_are_exact_in_16_bits_and_its_beta_is_not(dtype):
    b, m = map(torch.tensor, exact_pairs())

    def error(x):
        return (x.to(dtype).double() / x - 1).abs()

    assert len(b) > 20
    assert max(error(b).max(), error(m).max(), error(b.sigmoid() * m).max()) < 2e-6
    assert error(b.sigmoid()).min() > 1e-4


@pytest.mark.parametrize("seed", [0, 1])
def test_every_seed_has_each_kind_of_slots_and_padding(seed):
    def pools(clause):
        def look(case):
            return case["inputs"]["slots"], len(case["inputs"]["pool"])

        return seen(f"gdn.pooled-scan.{clause}", look, seed)

    plain, padded = pools("slots"), pools("padding")
    assert all(len(set(slots)) == len(slots) and slots.min() >= 0 for slots, _ in plain)
    assert {(1,), (-1,), (-1, 1)} <= {tuple(np.unique(np.sign(np.diff(x)))) for x, _ in plain}
    assert any({0, size - 1} <= set(slots) and size > 2**16 for slots, size in plain)
    for place in (0, 3, -1):
        assert any(len(x) == 6 and x[place] == -1 and (x < 0).sum() == 1 for x, _ in padded)
    assert any(slots.max() == -1 for slots, _ in padded)


def test_raw_gates_reach_minus_400_and_overflow():
    def log_decays(clause):
        def look(case):
            raw = (case["inputs"][name].astype(float) for name in ("a", "A_log", "dt_bias"))
            return equations.log_decay_of(*raw).min()

        return seen(f"gdn.fused-scan.{clause}", look)

    assert min(log_decays("strong-decay")) == pytest.approx(-400, rel=1e-3)
    assert min(log_decays("overflow")) < np.finfo(np.float32).min


@pytest.mark.parametrize(
    ("variant", "clause", "dtype", "seed"),
    [
        # q · exp(−15) is subnormal in float16, and the state that it reads reaches 70.
        ("gdn_narrow_operands_large_heads", "gdn.packed-scan.strong-decay", "float16", 9137),
        ("gdn_fused_chunks", "gdn.scan.single-step", "bfloat16", 0),
        ("gdn_served_narrow_operands", "gdn.pooled-scan.single-step", "float16", 0),
        ("gdn_served_chunks", "gdn.pooled-scan.padding", "float32", 0),
        ("gdn_decoding_only", "gdn.normed-pooled-scan.slots", "float32", 0),
        ("gdn_anchored_on_the_first_row", "gdn.scan.exactly-causal", "bfloat16", 0),
        ("gdn_conv_without_bias", "gdn.packed-conv.gradients", "float32", 0),
        ("gdn_conv_without_bias", "gdn.conv.training", "float32", 0),
        ("gdn_conv_by_torch", "gdn.conv.inputs-unchanged", "float32", 0),
    ],
)
def test_a_right_kernel_passes_with_margin(variant, clause, dtype, seed):
    (result,) = grade(Plan(target=f"evidence.variants:{variant}", dtype=dtype, seed=seed), [clause])
    assert result.status == "pass"
    assert all(margin.used < 0.5 for margin in result.margins)


def test_a_bare_token_loop_allows_for_a_chunked_kernels_running_sums():
    part, clause = Part(kda.SCAN, equations.scan), "kda.scan.strong-decay"
    cases = Scan(kda.SCAN).cases(decays=("cliff",), betas=("inside",), shortest=63, longest=65)
    (bare,) = check(clause, cases, examples=4)(part.require_equation)
    result = result_for("evidence.variants:kda_chunks", clause, check=bare)
    assert (result.status, result.tightest.used < 0.5) == ("pass", True)


@pytest.mark.parametrize(("leak", "status"), [(0, "pass"), (1e-4, "fail")])
def test_a_kernel_that_is_not_deterministic_is_held_to_its_own_noise(monkeypatch, leak, status):
    seeds = itertools.count()

    def noisy(c):
        out, history = c.run()
        noise = torch.randn(out.shape, generator=torch.Generator().manual_seed(next(seeds)))
        return out + 1e-6 * noise + leak * c.x[:, -1:], history

    adapter = SimpleNamespace(FRAMEWORK="torch", OPERATIONS=wrap(operations.CONV, noisy))
    monkeypatch.setattr(evidence.variants, "noisy", adapter, raising=False)
    assert result_for("evidence.variants:noisy", "gdn.conv.exactly-causal").status == status


def test_a_pack_of_declared_sizes_has_single_steps_too():
    plan = Plan(target="evidence.variants:gdn_narrow_operands_large_heads", dtype="bfloat16")
    (result,) = grade(plan, ["gdn.packed-scan.single-step"])
    assert result.status == "pass"
