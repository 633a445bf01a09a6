"""The native operations against the reference in float64, on every vector width."""

import platform

import pytest
import torch
from torch.nn import functional as F

from seqconform.impls.compiled import layers, toolchain
from seqconform.impls.compiled.prizma import conv, features, mixer, scan, window
from seqconform.impls.compiled.prizma.kernels import CompiledKernels
from seqconform.impls.compiled.prizma.library import OPERATIONS_LIBRARY
from seqconform.impls.reference.prizma import Kernels

EPSILON = torch.finfo(torch.float32).eps
RULES = ["delta", "additive", "decoupled", "surprise", "product"]
GATES = {  # beta, alpha; None is drawn over the whole range, both ends included
    "mixed": (None, None),
    "overwrite-and-keep": (1.0, 1.0),
    "overwrite-and-forget": (1.0, 0.5),
    "faint-and-slow": (1e-3, 1 - 1e-4),
}


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


def scan_arguments(rule, length, keys, values, beta=None, alpha=None):
    lead = (2, 3, length)
    steps = (*lead, 3) if rule == "product" else lead

    def gate(shape, fixed, low):
        drawn = low + (1 - low) * (1.4 * torch.rand(shape) - 0.2).clamp(0, 1)
        return drawn if fixed is None else torch.full(shape, fixed)

    q, k = (F.normalize(torch.randn(*shape, keys), dim=-1) for shape in (lead, steps))
    gates = [gate(steps, beta, 0) for _ in range(1 + (rule in ("decoupled", "surprise")))]
    tensors = [q, k, torch.randn(*steps, values), *gates, gate(lead, alpha, 0.5)]
    return [*tensors, torch.randn(2, 3, values, keys), *(["norm"] if rule == "surprise" else [])]


def results(kernels, name, arguments, dtype):
    """The outputs, and then the gradient of each tensor."""
    cast = [x.to(dtype, copy=True).requires_grad_() if torch.is_tensor(x) else x for x in arguments]
    outputs = getattr(kernels, name)(*cast)
    outputs = [outputs] if torch.is_tensor(outputs) else outputs
    generator = torch.Generator().manual_seed(1)
    seeds = [torch.randn(out.shape, generator=generator).to(dtype) for out in outputs]
    return [*outputs, *torch.autograd.grad(outputs, [*filter(torch.is_tensor, cast)], seeds)]


def assert_accurate(name, *arguments):
    """Within 200 float32 epsilons of the RMS of each float64 result."""
    found = results(CompiledKernels(), name, arguments, torch.float32)
    wanted = results(Kernels(), name, arguments, torch.float64)
    for actual, exact in zip(found, wanted, strict=True):
        limit = 200 * EPSILON * exact.square().mean().sqrt().nan_to_num().item()
        torch.testing.assert_close(actual.double(), exact, rtol=0, atol=limit)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("gates", GATES)
def test_scans_stay_accurate_over_long_rows(rule, gates):
    beta, alpha = GATES[gates]
    if rule == "surprise" and beta == 1:
        beta = 0.5  # the gain doubles it; at 1 the recurrence itself amplifies every rounding
    assert_accurate(f"{rule}_scan", *scan_arguments(rule, 600, 24, 20, beta, alpha))


def assert_every_operation_accurate():
    for rule in RULES:
        for length, keys, values in [(1, 2, 1), (16, 16, 33), (17, 113, 5), (35, 3, 112)]:
            assert_accurate(f"{rule}_scan", *scan_arguments(rule, length, keys, values))
    for length, past, width, reach in [
        (2, 0, 1, 2),
        (1, 15, 16, 16),
        (40, 3, 70, 17),
        (9, 0, 5, 99),
    ]:
        q, k, v = (
            torch.randn(2, 3, rows, width) for rows in (length, past + length, past + length)
        )
        assert_accurate("window_attention", q, k, v, reach)
    for length, width, taps in [(1, 1, 1), (2, 17, 5), (70, 32, 4)]:
        shapes = [(2, length, width), (width, 1, taps), (width,), (2, taps - 1, width)]
        assert_accurate("causal_conv", *map(torch.randn, shapes))
    pairs = dict(zip(["feat_I", "feat_J"], torch.randint(6, (2, 21)), strict=True))
    assert_accurate("feature_map", torch.randn(2, 3, 5, 6), "quad2", pairs)


def test_every_operation_at_the_edges_of_vectors():
    assert_every_operation_accurate()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the flags are for x86")
@pytest.mark.parametrize("flag", ["-mno-avx512f", "-mno-avx"])
def test_narrower_vectors_give_the_same_results(flag, monkeypatch):
    monkeypatch.setattr(toolchain, "FLAGS", (*toolchain.FLAGS, flag))
    for library in (OPERATIONS_LIBRARY, layers.LIBRARY):
        monkeypatch.setattr(library, "_loaded", {})
    assert_every_operation_accurate()
    for rows in (1, 50):
        x, weight = torch.randn(rows, 389), torch.randn(275, 389) / 20
        torch.testing.assert_close(layers.linear(x, weight), x @ weight.T)


@pytest.mark.parametrize("rule", RULES)
def test_threads_change_no_bit(rule):
    arguments, before = scan_arguments(rule, 40, 24, 20), torch.get_num_threads()
    runs = []
    try:
        for threads in (1, 4):
            torch.set_num_threads(threads)
            runs.append(results(CompiledKernels(), f"{rule}_scan", arguments, torch.float32))
    finally:
        torch.set_num_threads(before)
    torch.testing.assert_close(*runs, rtol=0, atol=0)


def test_bfloat16_is_computed_in_float32_and_rounded_once():
    narrow = [x.bfloat16() for x in scan_arguments("delta", 100, 8, 6)]
    wide = CompiledKernels().delta_scan(*(x.float() for x in narrow))
    expected = tuple(x.bfloat16() for x in wide)
    torch.testing.assert_close(CompiledKernels().delta_scan(*narrow), expected, rtol=0, atol=0)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("alpha", [0.0, 1e-6])
def test_decays_whose_products_vanish(rule, alpha):
    assert_accurate(f"{rule}_scan", *scan_arguments(rule, 70, 4, 3, alpha=alpha))


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("length", [1, 2, 7, 8, 9, 21, 22, 63, 64, 65, 129])
@pytest.mark.parametrize("values", [9, 16])  # whole vectors go a column at a time
def test_float64_scans_at_the_edges_of_chunks_and_stretches(rule, length, values):
    name, arguments = f"{rule}_scan", scan_arguments(rule, length, 19, values)
    found, wanted = (
        results(kernels, name, arguments, torch.float64)
        for kernels in (CompiledKernels(), Kernels())
    )
    torch.testing.assert_close(found, wanted, rtol=1e-10, atol=1e-10)
    with torch.no_grad():  # which takes no notes, and a single step without a chunk
        cast = [x.double() if torch.is_tensor(x) else x for x in arguments]
        found = getattr(CompiledKernels(), name)(*cast)
    torch.testing.assert_close(found, wanted[:2], rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("values", [10, 16])
def test_a_nan_reaches_no_earlier_read_of_its_chunk(rule, values):
    run, arguments = getattr(CompiledKernels(), f"{rule}_scan"), scan_arguments(rule, 20, 9, values)
    clean = run(*arguments)[0]
    for token in range(1, 18):
        spoiled = [x.clone() if torch.is_tensor(x) else x for x in arguments]
        for x in [*filter(torch.is_tensor, spoiled)][:-1]:
            x[:, :, token] = torch.nan
        out = run(*spoiled)[0]
        assert torch.equal(out[:, :, :token], clean[:, :, :token])
        assert out[:, :, token:].isnan().all()


def test_a_scan_that_took_no_notes_still_has_gradients():
    q, k, v, beta, alpha, state = (x.requires_grad_() for x in scan_arguments("product", 30, 4, 3))
    gradients = []
    for noting in (True, False):
        out, last, notes = scan.SCAN.registered(q, k, v, beta, beta, alpha, state, False, noting)
        assert bool(notes.numel()) == noting
        gradients.append(torch.autograd.grad(out.sum() + last.sum(), (q, k, v, beta, alpha, state)))
    torch.testing.assert_close(*gradients, rtol=0, atol=0)


def test_no_tokens_leave_the_memory_as_it_was():
    *inputs, state = scan_arguments("delta", 0, 4, 3)
    out, last = CompiledKernels().delta_scan(*inputs, state)
    assert out.shape == (2, 3, 0, 3)
    assert torch.equal(last, state)


def test_bad_arguments_are_named_before_a_kernel_reads_them():
    kernels, (q, k, v, beta, alpha, state) = CompiledKernels(), scan_arguments("delta", 5, 4, 3)
    with pytest.raises(ValueError, match="state has shape"):
        kernels.delta_scan(q, k, v, beta, alpha, state.mT)
    with pytest.raises(TypeError, match="v must be a float tensor"):
        kernels.delta_scan(q, k, v.long(), beta, alpha, state)
    with pytest.raises(ValueError, match="k has 4 rows"):
        kernels.window_attention(q, k[:, :, 1:], k[:, :, 1:], 2)
    with pytest.raises(ValueError, match="weight has shape"):
        kernels.causal_conv(q[0], torch.ones(4, 1, 3), torch.ones(4), q[0, :, :1])
    with pytest.raises(ValueError, match="index 4"):
        kernels.feature_map(q, "quad2", {"feat_I": torch.tensor([4]), "feat_J": torch.tensor([0])})


def test_each_operator_is_registered_as_torch_requires():
    q, k, v, beta, alpha, state = scan_arguments("product", 3, 4, 2)
    pairs, square = torch.tensor([0, 3]), torch.randn(2, 3, 2, 2)
    cases = {
        scan.SCAN: (q, k, v, beta, None, alpha, state, False, True),
        window.WINDOW: (q, q.clone(), q.clone(), 2, None),
        conv.CONV: (torch.randn(2, 5, 3), torch.randn(2, 3), torch.randn(3)),
        mixer.MIXER: (
            torch.randn(1, 4, 18),
            alpha,
            None,
            None,
            square,
            torch.tensor([1, 3]),
            2,
            True,
        ),
        features.UNIT: (q,),
        features.PRODUCTS: (q, q.clone(), pairs, pairs),
    }
    for operator, arguments in cases.items():
        for x in arguments:
            if torch.is_tensor(x) and x.is_floating_point():
                x.requires_grad_()
        assert set(torch.library.opcheck(operator.registered, arguments).values()) == {"SUCCESS"}
