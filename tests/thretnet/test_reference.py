"""What the clauses do not cover: files, errors, states as values, and learning."""

import pytest
import torch
from torch.nn import functional as F

from seqconform.impls.reference.thretnet import Kernels
from seqconform.impls.reference.thretnet.adapter import OPERATIONS
from seqconform.models import ThRetNetConfig, ThRetNetLM
from seqconform.spec.thretnet.weights import parameter_count, weight_layout

CONFIG = ThRetNetConfig(vocab=9)
ROWS = torch.tensor([[3, 4, 0, 5, 0, 6], [0, 0, 1, 2, 3, 4], [1, 2, 3, 4, 5, 0]])


@pytest.fixture(scope="module")
def model():
    return ThRetNetLM.from_seed(CONFIG, 0).requires_grad_(False)


def test_weights_follow_the_layout(model):
    shapes = {name: tuple(tensor.shape) for name, tensor in model.state_dict().items()}
    assert shapes == {name: tensor.shape for name, tensor in weight_layout(CONFIG).items()}
    assert sum(tensor.numel() for tensor in model.parameters()) == parameter_count(CONFIG)


def test_a_saved_model_loads_with_the_same_logits_and_stays_tied(model, tmp_path):
    model.save(tmp_path / "model.safetensors")
    loaded = ThRetNetLM.load(tmp_path / "model.safetensors")
    assert loaded.config == CONFIG
    assert loaded.head.weight is loaded.embedding.weight
    assert torch.equal(loaded.requires_grad_(False)(ROWS[:1]), model(ROWS[:1]))


def test_two_continuations_can_start_from_one_state(model):
    _, state = model.prefill(ROWS[:1, :3])
    first, _ = model.step(ROWS[:1, 3:4], state)
    model.step(ROWS[:1, 4:5], state)
    assert torch.equal(model.step(ROWS[:1, 3:4], state)[0], first)


def test_autocast_changes_nothing(model):
    with torch.autocast("cpu", torch.bfloat16):
        logits = model(ROWS[:1, :2])
    assert torch.equal(logits, model(ROWS[:1, :2]))


def test_a_third_eor_is_named_even_across_calls(model):
    _, state = model.prefill(ROWS[:2, :2])
    with pytest.raises(ValueError, match=r"tokens\[1, 0\] is its row's third EOR"):
        model.step(torch.zeros(2, 1, dtype=torch.int64), state)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m(torch.tensor([[0, 1, 0, 0]])), "third EOR"),
        (lambda m: m(torch.tensor([[9]])), "ids run from 0 to 8"),
        (lambda m: m.extend(ROWS, m.init_state(2)), "the state has 2"),
        (lambda m: m.extend(ROWS, None), "state must come from"),
        (lambda m: m.generate(ROWS, -1), "new_tokens"),
        (lambda m: m.generate(ROWS, 1, temperature=-1.0), "temperature"),
        (lambda m: m.from_weights({"layers": 12}, {}), "layers is 13, not 12"),
        (lambda m: m.kernels.lift(None, None, "unit"), "lift_norm"),
        (lambda m: OPERATIONS["thretnet.cell"]({}, {}, "P", "parallel", *[None] * 3), "branch"),
        (lambda m: OPERATIONS["thretnet.cell"]({}, {}, "R", "chunked", *[None] * 3), "form"),
    ],
)
def test_bad_input_is_named(model, call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(model)


def test_retention_computes_bfloat16_in_float32():
    q, k, v = (torch.ones(1, 8, 40, width, dtype=torch.bfloat16) for width in (32, 32, 48))
    for retention in (Kernels().decayed_sum, Kernels().parallel_retention):
        assert torch.equal(retention(q, k, v), retention(q.float(), k.float(), v.float()))


@pytest.mark.slow
def test_it_learns_to_reason_and_then_answer():
    """A prompt of two bits; reasoning names their parity; the answer repeats the first bit."""
    bit, parity, answer = 1, 3, 5  # the id of each kind of token for 0; the next id is for 1
    rows = torch.tensor(
        [[bit + a, bit + b, 0, parity + (a ^ b), 0, answer + a, 0] for a in (0, 1) for b in (0, 1)]
    )
    learner = ThRetNetLM.from_seed(ThRetNetConfig(vocab=7), 0)
    optimizer = torch.optim.Adam(learner.parameters(), lr=1e-3, betas=(0.8, 0.95), fused=True)
    wanted = rows[:, 3:]
    assert learner.generate_rows(rows[:, :3], 6)[0] != wanted.tolist()
    for _ in range(60):
        logits = learner(rows[:, :-1])[:, 2:]
        loss = F.cross_entropy(logits.mT, wanted)
        if loss < 0.5 and torch.equal(logits.argmax(-1), wanted):
            break
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert learner.generate_rows(rows[:, :3], 6)[0] == wanted.tolist()
