"""The compiled model: the authors' vectors, which path runs, and that nothing goes stale."""

import copy
import json
import pickle
import random
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrize
from torch.overrides import TorchFunctionMode

from seqconform.impls.compiled import toolchain
from seqconform.impls.compiled.prizma import fused
from seqconform.impls.compiled.prizma.library import MODEL_LIBRARY, OPERATIONS_LIBRARY
from seqconform.models import CompiledPrizmaLM, PrizmaLM

pytestmark = pytest.mark.filterwarnings(
    "ignore::seqconform.spec.prizma.config.IneffectiveOptionWarning"
)

VECTORS = sorted(Path(__file__).with_name("vectors").glob("*.npz"))
SMALL = {"vocab": 11, "d_model": 12, "n_heads": 2, "window": 3, "gated": True}
TOKENS = torch.arange(14).reshape(2, 7) % 11
SWITCHES = ["rope", "gated", "learned_pos", "out_gate", "state_norm", "decoupled_gate"]


def drawn_config(rng):
    heads = rng.randint(1, 3)
    return {
        **{name: rng.random() < 0.5 for name in [*SWITCHES, "surprise_gate"]},
        **{name: rng.random() < 0.8 for name in ["use_workspace", "use_window", "route_readout"]},
        "vocab": rng.randint(2, 40),
        "n_layers": rng.randint(1, 3),
        "n_heads": heads,
        "d_model": heads * rng.choice([2, 6, 16, 18]),
        "d_ff": rng.randint(1, 70),
        "window": rng.choice([1, 2, 16, 17, 1000]),
        "short_conv": rng.choice([0, 1, 4, 19]),
        "beta_cap": rng.choice([0.3, 0.99]),
        "precision_gate": rng.choice(["input", "uniform"]),
        "write_mode": rng.choice(["delta", "delta", "additive"]),
        "feat_map": rng.choice(["none", "quad2", "quad2_lowrank", "rand_linear"]),
        "feat_n2": rng.choice([0, 5, 33]),
        "feat_rank": rng.choice([0, 1, 3]),
        "n_delta": rng.choice([1, 1, 1, 2, 3]),
        "surprise_mode": rng.choice(["norm", "constant"]),
    }


def lively(config, seed=0):
    """A model in which every weight matters."""
    model, generator = CompiledPrizmaLM.from_seed(config, seed), torch.Generator().manual_seed(seed)
    for parameter in model.parameters():
        noise = torch.randn(parameter.shape, generator=generator)
        parameter.detach().add_(noise * 0.5 / parameter.shape[-1] ** 0.5)
    return model


def reference_of(model):
    return PrizmaLM.from_weights(model.config, model.state_dict()).double()


def assert_close(actual, expected, eager=None):
    """`eager` is the reference's float32 result: heads of width 2 can magnify every rounding."""
    limit = 1e-4 * max(1, expected.abs().max().item())
    if eager is not None:
        limit = max(limit, 10 * (eager - expected).abs().max().item())
    torch.testing.assert_close(actual.double(), expected.double(), rtol=0, atol=limit)


class EagerArithmetic(TorchFunctionMode):
    """Fails on the torch functions that the reference's heavy work goes through."""

    HEAVY = ("linear", "matmul", "scaled_dot_product_attention", "addcmul", "rsqrt", "silu")

    def __torch_function__(self, func, types, args=(), kwargs=None):
        assert func.__name__.strip("_") not in self.HEAVY, f"{func.__name__} ran eagerly"
        return func(*args, **(kwargs or {}))


def test_the_detector_of_eager_arithmetic_catches_the_reference():
    with pytest.raises(AssertionError, match="ran eagerly"), EagerArithmetic():
        PrizmaLM.from_seed(SMALL, 0)(TOKENS)


@pytest.mark.parametrize("path", VECTORS, ids=lambda path: path.stem)
@pytest.mark.parametrize("gradients", [False, True])
def test_the_authors_logits_are_reproduced(path, gradients):
    data = np.load(path)
    weights = {name[8:]: torch.tensor(data[name]) for name in data if name.startswith("weights/")}
    model = CompiledPrizmaLM.from_weights(json.loads(str(data["config"])), weights)
    with torch.set_grad_enabled(gradients):
        logits = model(torch.tensor(data["tokens"]).long())
    assert (logits - torch.tensor(data["logits"])).abs().max() < 1e-4


@pytest.mark.parametrize("seed", range(60))
def test_drawn_shapes_and_options_run_natively_and_compile_nothing(seed, monkeypatch):
    warm = lively(SMALL)
    warm(TOKENS).sum().backward()
    warm.generate(TOKENS, 1)
    monkeypatch.setattr(subprocess, "Popen", lambda *_, **__: pytest.fail("a compiler was started"))
    monkeypatch.setattr(fused, "ROWS_PER_THREAD", 1)  # so that a short row is cut into pieces

    rng = random.Random(seed)
    model = lively(drawn_config(rng), seed)
    batch, length = rng.randint(1, 4), rng.choice([3, 17, 33, 70])
    generator = torch.Generator().manual_seed(seed)
    tokens = torch.randint(model.config.vocab, (batch, length), generator=generator)
    reference = reference_of(model)
    expected = reference(tokens)
    direction = torch.randn(expected.shape, generator=generator)
    expected.backward(direction.double())
    eager = reference_of(model).float()
    eager(tokens).backward(direction)

    with EagerArithmetic():
        before = OPERATIONS_LIBRARY.calls.copy()
        trained = model(tokens)
        trained.backward(direction)
        ran = OPERATIONS_LIBRARY.calls - before
        with torch.no_grad():
            prompt, state = model.extend(tokens[:, :-2], model.init_state(batch))
        calls = MODEL_LIBRARY.calls.total()
        second_last, state = model.step(tokens[:, -2:-1], state)
        last, state = model.step(tokens[:, -1:], state)

    assert MODEL_LIBRARY.calls.total() == calls + 2
    config = model.config
    for kernel, used in (("scan", config.use_workspace), ("window", config.use_window)):
        for way in ("forward", "backward"):
            assert ran[f"{kernel}_{way}"] + ran[f"mixer_{way}"] == used * config.n_layers
    assert_close(trained, expected)
    assert_close(torch.cat([prompt, second_last, last], dim=1), expected)
    parameters = (each.parameters() for each in (model, reference, eager))
    for ours, theirs, rounded in zip(*parameters, strict=True):
        assert (ours.grad is None) == (theirs.grad is None)
        if ours.grad is not None:
            assert_close(ours.grad, theirs.grad, rounded.grad)


@pytest.mark.parametrize("options", [{"precision_gate": "random"}, {"surprise_mode": "random"}])
def test_the_random_controls_draw_what_the_reference_draws(options):
    model = lively(SMALL | {"surprise_gate": True} | options)
    reference = reference_of(model).float()
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        expected = reference(TOKENS)
        torch.manual_seed(0)
        with EagerArithmetic():
            logits = model(TOKENS)
    assert_close(logits, expected)


def optimizer_step(model):
    with torch.enable_grad():
        model(TOKENS).square().mean().backward()
    torch.optim.SGD(model.parameters(), lr=0.5).step()


def transposed_in_place(model):
    weight = model.blocks[1].W_o.weight
    weight.data = weight.data.T


@pytest.mark.parametrize(
    "change",
    [
        optimizer_step,
        transposed_in_place,
        lambda model: model.load_state_dict(lively(SMALL, 1).state_dict()),
        lambda model: model.load_state_dict(lively(SMALL, 1).state_dict(), assign=True),
        lambda model: model.blocks[0].mlp.w1.weight.data.numpy().fill(0.3),
        lambda model: model.blocks[1].conv.weight.mul_(2),
    ],
)
@torch.no_grad()
def test_a_change_of_weights_shows_at_once(change):
    model = lively(SMALL)
    before = model(TOKENS)
    change(model)
    assert (model(TOKENS) - before).abs().max() > 0.01
    assert_close(model(TOKENS), reference_of(model)(TOKENS))


@pytest.mark.parametrize(
    "change",
    [
        lambda block: block.mlp.register_forward_hook(lambda module, inputs, out: 2 * out),
        lambda block: block.register_forward_pre_hook(lambda module, x: (2 * x[0], *x[1:])),
        lambda block: setattr(block, "W_o", nn.Sequential(block.W_o, nn.Tanh())),
        lambda block: setattr(block.W_o, "forward", lambda x: x),
        lambda block: setattr(block.W_o, "bias", nn.Parameter(torch.ones(12))),
        lambda block: parametrize.register_parametrization(block.W_qkv, "weight", nn.ReLU()),
    ],
)
@torch.no_grad()
def test_hooks_and_replaced_layers_are_honoured(change):
    model = lively(SMALL)
    reference, before = reference_of(model).float(), model(TOKENS)
    change(model.blocks[1])
    change(reference.blocks[1])
    assert (model(TOKENS) - before).abs().max() > 0.01
    assert_close(model(TOKENS), reference(TOKENS))


@torch.no_grad()
def test_states_pass_between_the_two_implementations():
    model = lively(SMALL)
    reference = reference_of(model).float()
    for first, second in ((model, reference), (reference, model)):
        _, state = first.extend(TOKENS[:, :4], first.init_state(2))
        assert_close(second.extend(TOKENS[:, 4:], state)[0], reference(TOKENS)[:, 4:])
    with pytest.raises(ValueError, match="state comes from"):
        model.step(TOKENS[:, :1], reference.double().init_state(2))


def test_a_gradient_reaches_the_state_of_a_frozen_model():
    model, gradients = lively(SMALL).requires_grad_(False), []
    for each in (model, reference_of(model)):
        state = each.init_state(2)
        memory = state.blocks[0].memory.requires_grad_()
        gradients += torch.autograd.grad(each.extend(TOKENS, state)[0].sum(), memory)
    assert_close(*gradients)


@torch.no_grad()
def test_copies_and_other_dtypes_use_their_own_weights():
    model = lively(SMALL)
    expected = reference_of(model)(TOKENS)
    wide, narrow = copy.deepcopy(model).double(), pickle.loads(pickle.dumps(model)).bfloat16()
    model.nf.w.zero_()
    torch.testing.assert_close(wide(TOKENS), expected, rtol=0, atol=1e-12)
    torch.testing.assert_close(narrow(TOKENS), expected.bfloat16(), rtol=0, atol=0.1)


@torch.no_grad()
def test_without_a_compiler_the_model_raises_and_does_not_run_eagerly(monkeypatch, tmp_path):
    monkeypatch.setenv("CXX", str(tmp_path / "g++"))
    monkeypatch.setattr(MODEL_LIBRARY, "_loaded", {})
    with pytest.raises(toolchain.BuildError, match=r"Install g\+\+"):
        lively(SMALL)(TOKENS)


def test_torch_compile_traces_through_the_operators():
    model, graphs = lively(SMALL), []

    def backend(graph, inputs):
        graphs.append(graph.code)
        return graph

    block, state = model.blocks[0], model.init_state(2).blocks[0]
    compiled = torch.compile(block, backend=backend, fullgraph=True, dynamic=True)
    for length in (7, 5, 19):
        h = torch.linspace(-1, 1, 24 * length).view(2, length, 12).sin()
        assert_close(compiled(h, state, None)[0], block(h, state, None)[0])
    (code,) = graphs
    assert "seqconform.prizma_scan" in code
