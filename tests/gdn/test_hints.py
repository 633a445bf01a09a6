"""Each common mistake is named, and nothing else is."""

from types import SimpleNamespace

import pytest
import torch
from torch.nn import functional as F

import evidence.mutants
from evidence.mutants.tools import wrap
from seqconform.conformance.core.specs import Specs
from tests.graded import result_for


@pytest.fixture
def failure(monkeypatch):
    def find(clause, answer, **declared):
        operation = Specs().operations[Specs().clauses[clause].operations[0]]
        adapter = SimpleNamespace(FRAMEWORK="torch", OPERATIONS=wrap(operation, answer), **declared)
        monkeypatch.setattr(evidence.mutants, "tried", adapter, raising=False)
        options = {"explain": True, "shrink": False, "profile": "quick"}
        result = result_for("evidence.mutants:tried", clause, **options)
        assert result.status in ("fail", "error")
        return result

    return find


def hint(result):
    return " ".join(result.counterexample.diagnosis)


def transposed(c, **changes):
    name = c.operation.outputs[1].name
    out, memory = c.run(**{name: c.arguments[name].mT}, **changes)
    return out, memory.mT


@pytest.mark.parametrize(
    ("clause", "square", "layout"),
    [
        ("gdn.scan.final-state", True, "[B,G,V,K]"),
        ("gdn.scan.output", False, "[B,G,V,K]"),
        ("gdn.pooled-scan.output", True, "[P,G,V,K]"),
        ("kda.packed-scan.output", False, "[N,G,V,K]"),
        ("gdn.conv.history", False, "[B,S,D]"),
    ],
)
def test_a_transposed_state_is_named(failure, clause, square, layout):
    operation = Specs().clauses[clause].operations[0]
    supports = {operation: {"V": "K"}} if square else {}
    assert f"transposed, as {layout}" in hint(failure(clause, transposed, SUPPORTS=supports))


@pytest.mark.parametrize("clause", ["gdn.normed-pooled-scan.output", "kda.scan.output"])
def test_a_decay_taken_as_a_factor_is_named_though_it_gives_nans(failure, clause):
    result = failure(clause, lambda c: c.run(log_decay=c.log_decay.log()))
    assert "the decay as a factor" in hint(result)
    assert "transposed" not in hint(result)


def test_all_of_a_librarys_conventions_are_named_at_once(failure):
    def as_mlx(c):
        return transposed(c, log_decay=c.log_decay.log(), q=c.q * c.q.shape[3] ** 0.5)

    told = hint(failure("kda.scan.output", as_mlx))
    assert all(each in told for each in ("[B,G,V,K]", "as a factor", '{"kda.scale": "one"}'))


def padding_in_slot_0(c):
    return evidence.mutants.gdn_pooled_scan_padding_clamped_to_slot_0.OPERATIONS["gdn.pooled_scan"](
        *c.arguments.values()
    )


MISTAKES = {
    "dt_bias is left out": ("gdn.fused-scan.gates", lambda c: c.run(dt_bias=0 * c.dt_bias)),
    "the rate exp(A_log)": ("gdn.gated-scan.output", lambda c: c.run(A_log=c.A_log.log())),
    "clamped to 0": ("gdn.pooled-scan.padding", padding_in_slot_0),
    "torch's `normalize`": (
        "gdn.fused-scan.norm",
        lambda c: c.run(q=9 * F.normalize(c.q, dim=-1), k=9 * F.normalize(c.k, dim=-1)),
    ),
    "slot 0 is taken for padding": (
        "gdn.pooled-scan.output",
        lambda c: c.run(slots=c.slots.masked_fill(c.slots == 0, -1)),
    ),
    "reverse order": ("gdn.packed-conv.output", lambda c: c.run(weight=c.weight.flip(1))),
    "the bias is left out": ("gdn.conv.output", lambda c: c.run(bias=0 * c.bias)),
    "the first one's decay": (
        "kda.scan.strong-decay",
        lambda c: c.run(log_decay=c.log_decay[..., :1].expand_as(c.log_decay)),
    ),
    'READINGS = {"gdn.scale": "one"}': (
        "gdn.gated-scan.output",
        lambda c: c.run(q=c.q * c.q.shape[3] ** 0.5),
    ),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_common_mistake_is_named(failure, mistake):
    assert mistake in hint(failure(*MISTAKES[mistake]))


def test_a_departure_that_only_widens_the_limit_is_not_named(failure):
    """Reads that are not divided by √K have a limit √K times as wide, which this error fits."""

    def off_on_views(c):
        out, state = c.run()
        return out if c.q.is_contiguous() else out * (1 + 3e-5), state

    result = failure("gdn.scan.views", off_on_views)
    assert (result.tightest.used < 2, hint(result)) == (True, "")


def with_coarse_sums(c):
    """Only steep decays show it: their running sums keep 17 bits."""
    significands, exponents = torch.frexp(c.log_decay.double().cumsum(1))
    sums = torch.ldexp((significands * 2**17).round(), exponents - 17)
    return c.run(log_decay=sums.diff(1, 1, torch.zeros_like(sums[:, :1])).float().clamp(max=0))


@pytest.mark.parametrize(
    ("clause", "answer"),
    [
        ("kda.scan.strong-decay", with_coarse_sums),
        ("gdn.fused-scan.output", lambda c: c.run(v=c.v * 1.0005)),
    ],
    ids=["rounding in the hardest cases alone", "a steady error of TF32's size"],
)
def test_on_a_cpu_other_small_errors_are_not_put_down_to_tf32(failure, clause, answer):
    assert "TF32" not in failure(clause, answer).message
