"""What the clauses cannot see: which code ran, that nothing goes stale, and every tile edge."""

import copy
import pickle
from collections import Counter

import pytest
import torch
from torch.profiler import profile

from seqconform.impls.compiled import native, toolchain
from seqconform.impls.compiled.thretnet import cells, kernels
from seqconform.impls.reference import thretnet as eager
from seqconform.models import CompiledThRetNetLM, ThRetNetConfig

CONFIG = ThRetNetConfig(vocab=11, classes=13)


def rows(length, *eors):
    """One row for each tuple of EOR columns."""
    tokens = torch.randint(1, 11, (len(eors), length), generator=torch.Generator().manual_seed(1))
    for row, columns in zip(tokens, eors, strict=True):
        row[list(columns)] = 0
    return tokens


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, rtol=1e-9, atol=1e-9)


@pytest.fixture(scope="module")
def weights():
    """In float64, where the two implementations agree so closely that no fault can hide."""
    generator = torch.Generator().manual_seed(0)
    return {
        name: (tensor.detach() + 0.03 * torch.randn(tensor.shape, generator=generator)).double()
        for name, tensor in eager.ThRetNetLM.from_seed(CONFIG, 0).trainable().items()
    }


@pytest.fixture(scope="module")
def reference(weights):
    return eager.ThRetNetLM.from_weights(CONFIG, weights).requires_grad_(False)


@pytest.fixture
def model(weights):
    return CompiledThRetNetLM.from_weights(CONFIG, weights).requires_grad_(False)


@pytest.fixture(params=[1, 3])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="module")
def ragged(reference):
    """Rows that share tiles, cross them, and lack whole regions."""
    tokens = rows(45, (17, 34), (0, 1), (), (3,), (42, 43))
    logits, state = reference.prefill(tokens[:, :33])
    return tokens, logits, state, reference.extend(tokens[:, 33:], state)


def test_ragged_rows_match_the_reference(model, ragged, threads):
    tokens, logits, state, extended = ragged
    assert_same(model.prefill(tokens[:, :33]), (logits, state))
    assert_same(model.forward_by_cuts(tokens[:, :33]), logits)
    assert_same(model.extend(tokens[:, 33:], state), extended)
    for column in range(33, 45):
        logits, state = model.step(tokens[:, column, None], state)
    assert_same((logits, state), (extended[0][:, -1:], extended[1]))


def test_gradients_match_the_reference_through_prefill_and_extend(weights):
    tokens, gradients = rows(20, (9, 17), (1, 3)), []
    for model_type in (CompiledThRetNetLM, eager.ThRetNetLM):
        learner = model_type.from_weights(CONFIG, weights)
        logits, state = learner.prefill(tokens[:, :17])
        (logits.sin().sum() + learner.extend(tokens[:, 17:], state)[0].sin().sum()).backward()
        gradients.append({name: tensor.grad for name, tensor in learner.trainable().items()})
    for name, expected in gradients[1].items():
        scale = expected.abs().max().clamp(min=1)  # they reach thousands
        assert_same(gradients[0][name] / scale, expected / scale)


def test_the_score_mass_keeps_an_old_key_that_is_large_enough_to_matter():
    q, k, v = (torch.ones(1, 8, 900, width) for width in (32, 32, 48))
    k[:, :, 0], v[:, :, 0] = 1e12, 0
    expected = eager.Kernels().parallel_retention(q / 100, k, v)
    found = kernels.Kernels().parallel_retention(q / 100, k, v)
    torch.testing.assert_close(found, expected, rtol=1e-5, atol=0)


def test_inference_is_one_native_call_per_branch_and_builds_nothing_new(model, monkeypatch):
    _, state = model.prefill(rows(5, (1, 3)))
    monkeypatch.setattr(native, "build", None)
    monkeypatch.setattr(eager.Layer, "forward", None)
    monkeypatch.setattr(cells.LIBRARY, "calls", Counter())
    for length in (4, 19, 70):
        model(rows(length, (1, 2)))
        _, state = model.step(rows(1, ()), state)
    assert cells.LIBRARY.calls == {"run_cells": 3 * (4 + 1)}


def test_training_runs_the_native_kernels_and_holds_no_square_matrix(model, monkeypatch):
    monkeypatch.setattr(kernels.LIBRARY, "calls", Counter())
    layer, x = model.layers[0].requires_grad_(), torch.randn(1, 77, 256, dtype=torch.float64)
    clock, bank = torch.arange(77)[None], eager.Bank.empty(1, like=x)
    span = eager.Span(clock, clock >= 0, model.kernels.turn(clock))
    with profile(record_shapes=True) as trace:
        layer("P_R", "parallel", x, span, {"P_R": bank})[0].sum().backward()
    shapes = [shape for event in trace.events() for shape in event.input_shapes]
    assert max(shape.count(77) for shape in shapes) == 1
    ways = ("forward", "backward")
    assert kernels.LIBRARY.calls == {f"butterfly_{way}": 3 for way in ways} | {
        f"decayed_sum_{way}": 1 for way in ways
    }


def test_without_a_compiler_it_says_what_to_install(model, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setattr(cells, "LIBRARY", native.Library(cells.LIBRARY.source))
    with pytest.raises(toolchain.BuildError, match="Install g"):
        model(rows(2, ()))


def test_every_way_of_changing_a_weight_is_seen(model):
    tokens, layer = rows(2, ()), model.layers[2]
    head, seen = layer.read.reasoning.P_R, [model(tokens)]
    for change in (
        lambda: layer.output.data.mul_(2),
        lambda: setattr(head, "data", head.data.T),
        lambda: setattr(layer.mlp_up, "bias", torch.nn.Parameter(layer.mlp_up.bias + 1, False)),
        lambda: setattr(layer, "mlp_in", layer.memory_in),
    ):
        change()
        seen.append(model(tokens))
        assert not torch.allclose(seen[-1], seen[-2])
    rebuilt = CompiledThRetNetLM.from_weights(CONFIG, model.state_dict()).requires_grad_(False)
    assert torch.equal(seen[-1], rebuilt(tokens))


@pytest.mark.parametrize("method", ["advance", "run", "embed", "class_vector", "shock", "decode"])
def test_a_step_calls_a_method_that_was_overridden(model, method):
    state, calls = model.prefill(rows(3, (1,)))[1], []
    expected, original = model.step(rows(1, ()), state), getattr(model, method)
    setattr(model, method, lambda *arguments: calls.append(method) or original(*arguments))
    assert_same(model.step(rows(1, ()), state), expected)
    assert calls


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_reads_its_own_weights(model, duplicate):
    tokens = rows(2, ())
    logits, twin = model(tokens), duplicate(model)
    model.layers[0].output.add_(1)
    assert torch.equal(twin(tokens), logits)


def test_memory_that_does_not_fit_the_kernel_is_refused(model):
    state = model.init_state(1)
    with pytest.raises(ValueError, match="bank P_R has shape"):
        model.step(rows(1, ()), state._replace(banks=model.init_state(2).banks))
    model.layers[4].mlp_up.float()
    with pytest.raises(ValueError, match=r"but got torch\.float32"):
        model.step(rows(1, ()), state)


def test_a_checkpoint_moves_between_the_implementations(model, tmp_path):
    model.save(tmp_path / "model.safetensors")
    loaded = eager.ThRetNetLM.load(tmp_path / "model.safetensors")
    prompts = rows(4, (1, 2), ())
    assert loaded.generate(prompts, 3).equal(model.generate(prompts, 3))


def test_another_device_reaches_no_native_kernel(model, monkeypatch):
    monkeypatch.setattr(native.Library, "call", None)
    layer, x = model.layers[0].to("meta"), torch.empty(2, 5, 256, device="meta").double()
    clock = torch.empty(2, 5, dtype=torch.int64, device="meta")
    span = eager.Span(clock, clock >= 0, model.kernels.turn(clock))
    banks = dict.fromkeys(("P_F", "R", "F"), eager.Bank.empty(2, like=x))
    for form in ("parallel", "recurrent"):
        assert layer("F", form, x, span, banks)[0].is_meta
    assert model.kernels.class_phase(x, clock, x[0], x[0], 1)[0].is_meta
