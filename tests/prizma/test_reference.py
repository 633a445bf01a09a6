"""The eager Prizma-Seq model, as a researcher uses it."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from seqconform.impls.reference.prizma import Kernels
from seqconform.models import PrizmaConfig, PrizmaLM

VECTORS = sorted((Path(__file__).parent / "vectors").glob("*.npz"))
SMALL = {"vocab": 11, "d_model": 16, "n_layers": 2, "chunk": 4, "window": 3}
OPTIONS = [
    {},
    {"gated": True, "feat_map": "quad2", "feat_n2": 5, "rope": True, "banded_window": True},
    {"write_mode": "additive", "feat_map": "quad2_lowrank", "feat_rank": 3, "out_gate": True},
    {"surprise_gate": True, "decoupled_gate": True, "state_norm": True, "learned_pos": True},
    {"n_delta": 2, "gated": True, "precision_gate": "uniform", "short_conv": 0},
]
each_option = pytest.mark.parametrize("options", OPTIONS, ids=lambda options: "-".join(options))


def counting_rows(length=12):
    return (torch.arange(11)[:, None] + torch.arange(length)) % 11


def in_pieces(advance, state, pieces):
    logits = []
    for piece in pieces:
        out, state = advance(piece, state)
        logits.append(out)
    return torch.cat(logits, dim=1)


def test_the_vectors_are_all_there():
    assert len(VECTORS) == 8


@pytest.mark.parametrize("path", VECTORS, ids=lambda path: path.stem)
def test_reproduces_the_authors_logits(path):
    with np.load(path) as file:
        config = json.loads(str(file["config"]))
        arrays = {name: torch.from_numpy(file[name]) for name in file if name != "config"}
    tokens, expected = arrays.pop("tokens"), arrays.pop("logits")
    weights = {name.removeprefix("weights/"): tensor for name, tensor in arrays.items()}
    model = PrizmaLM.from_weights(config, weights)
    start = model.init_state(len(tokens))
    forms = {
        "forward": model(tokens),
        "step": in_pieces(model.step, start, tokens.split(1, dim=1)),
        "extend": in_pieces(model.extend, start, tokens.tensor_split([2, 3, 20], dim=1)),
    }
    for form, logits in forms.items():
        assert (logits - expected).abs().max() < 1e-4, form
    for name, drawn in PrizmaLM.from_seed(config, 0).named_buffers():
        torch.testing.assert_close(drawn, weights[name])


@pytest.mark.parametrize("feat_map", ["none", "quad2", "quad2_lowrank", "rand_linear"])
def test_has_the_authors_parameter_count(feat_map):
    model = PrizmaLM(PrizmaConfig(feat_map=feat_map))
    assert sum(tensor.numel() for tensor in model.trainable().values()) == 102_728


@each_option
def test_learns_to_count_and_then_generates_it(options):
    model, rows = PrizmaLM.from_seed(SMALL | options, 0), counting_rows()
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-2)
    losses = []
    for _ in range(25):
        loss = F.cross_entropy(model(rows[:, :-1]).mT, rows[:, 1:])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 4
    assert torch.equal(model.generate(rows[:, :2], 10), rows)


@each_option
def test_survives_a_round_trip_through_a_file(options, tmp_path):
    model = PrizmaLM.from_seed(SMALL | options, 1)
    model.save(tmp_path / "model.safetensors")
    loaded = PrizmaLM.load(tmp_path / "model.safetensors")
    assert loaded.config == model.config
    assert loaded.head.weight is loaded.tok.weight
    assert torch.equal(loaded(counting_rows()), model(counting_rows()))


@each_option
def test_runs_in_bfloat16_and_under_autocast(options):
    model, rows = PrizmaLM.from_seed(SMALL | options, 2), counting_rows()
    expected = model(rows)
    with torch.autocast("cpu", dtype=torch.bfloat16):
        mixed = model(rows)
    model.bfloat16()
    stepped = in_pieces(model.step, model.init_state(len(rows)), rows.split(1, dim=1))
    for logits in (mixed, model(rows), stepped):
        assert logits.dtype == torch.bfloat16
        assert (logits - expected).abs().max() < 0.05 * expected.abs().max()


def test_gradients_flow_through_a_carried_state():
    model, rows = PrizmaLM.from_seed(SMALL | OPTIONS[1], 3).double(), counting_rows()
    split = in_pieces(model.extend, model.init_state(len(rows)), rows.split(5, dim=1))
    weight = model.blocks[0].W_qkv.weight
    found, expected = (torch.autograd.grad(x[:, -1, 0].sum(), weight) for x in (split, model(rows)))
    torch.testing.assert_close(found, expected, rtol=1e-9, atol=1e-12)


def test_refuses_tokens_beyond_the_position_table():
    model = PrizmaLM.from_seed(SMALL | {"learned_pos": True, "max_len": 12}, 0)
    _, state = model.extend(counting_rows(12), model.init_state(11))
    with pytest.raises(ValueError, match=r"13 long.*max_len=12"):
        model.step(counting_rows(1), state)


def test_refuses_a_state_that_is_not_its_own():
    model, other = (PrizmaLM.from_seed(SMALL | {"n_heads": heads}, 0) for heads in (2, 4))
    with pytest.raises(ValueError, match="another config"):
        model.step(counting_rows(1), other.init_state(11))
    with pytest.raises(ValueError, match="11 rows, but the state has 2"):
        model.step(counting_rows(1), model.init_state(2))
    with pytest.raises(TypeError, match="state must come from init_state"):
        model.step(counting_rows(1), None)


def test_kernels_name_a_bad_option():
    x, gate, state = torch.ones(1, 1, 2, 2), torch.ones(1, 1, 2), torch.ones(1, 1, 2, 2)
    with pytest.raises(ValueError, match="chunk must be"):
        Kernels(chunk=0)
    with pytest.raises(ValueError, match="window must be"):
        Kernels().window_attention(x, x, x, 0)
    with pytest.raises(ValueError, match=r"kind must be.*'quad3'"):
        Kernels().feature_map(x, "quad3", {})
    with pytest.raises(ValueError, match=r"mode must be.*'nrom'"):
        Kernels().surprise_scan(x, x, x, gate, gate, gate, state, "nrom")
