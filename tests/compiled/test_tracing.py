"""Each compiled model is one graph to `torch.compile` and to `torch.export`."""

import io

import pytest
import torch
from torch.export import Dim, export

from seqconform.spec.prisme.actions import STOP
from tests.compiled.models import MODELS, TOKENS, assert_same, pair

ARCHITECTURES = [
    pytest.param(name, marks=[pytest.mark.slow] if name == "thretnet" else []) for name in MODELS
]


@pytest.fixture(autouse=True)
def fresh():
    torch.compiler.reset()


# ThRetNet's 13 layers take a minute to trace.
TRACED = [pytest.param(x, marks=pytest.mark.slow) if x == "thretnet" else x for x in ARCHITECTURES]


def whole(function, backend="eager"):
    return torch.compile(function, fullgraph=True, backend=backend)


def with_gradients(model, call, *arguments):
    result = call(*arguments)
    sum(x.square().sum() for x in (result if type(result) is tuple else [result])).backward()
    # A trace runs work that a row does not need, so it may give zeros in place of None.
    return result, [torch.zeros_like(x) if x.grad is None else x.grad for x in model.parameters()]


@pytest.mark.parametrize("architecture", TRACED)
def test_training_is_one_graph(architecture):
    ours, reference = pair(architecture)
    expected = with_gradients(reference, reference, TOKENS)
    assert_same(with_gradients(ours, whole(ours), TOKENS), expected, rtol=1e-6, atol=1e-5)


@pytest.mark.parametrize("architecture", TRACED)
def test_a_step_is_one_graph(architecture):
    ours, reference = pair(architecture)
    with torch.no_grad():
        state = ours.extend(TOKENS[:, :3], ours.init_state(3))[1]
    assert_same(whole(ours.step)(TOKENS[:, 3:4], state), reference.step(TOKENS[:, 3:4], state))


@pytest.mark.parametrize("architecture", TRACED)
def test_an_export_takes_any_rows_and_length_and_checks_its_tokens(architecture):
    ours, reference = pair(architecture)
    with torch.no_grad():
        program = export(ours, (TOKENS,), dynamic_shapes=({0: Dim("B"), 1: Dim("T")},)).module()
    longer = torch.cat([TOKENS[:2], TOKENS[1:].clamp(min=1)], 1)
    for tokens in (longer, TOKENS[:1, :1], TOKENS[1:2]):
        assert_same(program(tokens), reference(tokens))
    with pytest.raises(RuntimeError, match="outside the vocabulary"):
        program(TOKENS - 1)
    if architecture == "thretnet":
        with pytest.raises(RuntimeError, match="third EOR"):
            program(TOKENS * 0)


class Continuing(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, tokens, state):
        return self.model.extend(tokens, state)


@pytest.mark.parametrize("architecture", ["prisme", "prizma"])
@torch.no_grad()
def test_a_call_with_a_state_exports(architecture):
    ours, reference = pair(architecture)
    arguments = TOKENS[:, 4:], reference.extend(TOKENS[:, :4], reference.init_state(3))[1]
    program = export(Continuing(ours), arguments, strict=True).module()
    assert_same(program(*arguments), reference.extend(*arguments))


def test_an_export_can_be_saved():
    ours, reference = pair("prizma")
    torch.export.save(export(ours, (TOKENS,)), file := io.BytesIO())
    assert_same(torch.export.load(file).module()(TOKENS.flip(1)), reference(TOKENS.flip(1)))


def test_supplied_actions_are_one_graph_that_checks_them():
    ours, reference = pair("prisme")
    traced, actions = whole(ours), torch.tensor([17, 2]).repeat(3, 6, 1)
    expected = with_gradients(reference, reference, TOKENS, actions)
    assert_same(with_gradients(ours, traced, TOKENS, actions), expected)
    for first, message in ((STOP, "after STOP"), (-1, "outside 0 to"), (STOP + 1, "outside 0 to")):
        actions[1, 2, 0] = first
        with pytest.raises(RuntimeError, match=message):
            traced(TOKENS, actions)


@pytest.mark.parametrize("actions", [(), (torch.tensor([17, 2]).repeat(3, 6, 1),)])
@pytest.mark.parametrize("which", [0, 1], ids=["compiled", "reference"])
@pytest.mark.slow
def test_prismes_workspace_stays_out_of_a_graph_that_may_break(which, actions):
    model, reference, sources = pair("prisme")[which], pair("prisme")[1], []

    def record(graph, inputs):
        sources.append(graph.code)
        return graph

    found = with_gradients(model, torch.compile(model, backend=record), TOKENS, *actions)
    assert_same(found, with_gradients(reference, reference, TOKENS, *actions))
    assert any("layers" in code for code in sources)
    assert not any("editor" in code or "controller" in code for code in sources)


@pytest.mark.slow
def test_inductor_trains_and_decodes_a_single_row():
    ours, reference = pair("prizma", torch.float32, rope=True, feat_map="quad2", window=16)
    ours.use_engine("torch.compile")
    row, found = TOKENS[:1, :3], []
    for model in (ours, reference):
        trained, state = with_gradients(model, model, row), model.init_state(1)
        for token in row.split(1, 1):
            logits, state = model.step(token, state)
        found.append((trained, logits, state))
    assert_same(*found, rtol=1e-3, atol=1e-3)
