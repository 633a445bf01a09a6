"""The options of `generate`, in every architecture."""

import pytest
import torch

from seqconform.impls.sampling import sample
from tests.compiled.models import MODELS, pair

PROMPTS = [[3, 1, 5, 2, 7], [9], [2, 6, 4]]


@pytest.fixture(scope="module", params=MODELS)
def models(request):
    return pair(request.param)


@pytest.fixture(params=[0, 1], ids=["compiled", "reference"])
def model(request, models):
    return models[request.param]


def new_tokens(model, tokens, count, **options):
    result = model.generate(tokens, count, **options)
    return result[0] if model.architecture == "thretnet" else result[:, tokens.shape[1] :].tolist()


def padded(side):
    rows = [torch.tensor(prompt) for prompt in PROMPTS]
    return torch.nn.utils.rnn.pad_sequence(rows, True, -100, side)


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_padded_prompt_is_continued_as_it_is_alone(model, side):
    tokens = padded(side)
    alone = [new_tokens(model, torch.tensor([prompt]), 3)[0] for prompt in PROMPTS]
    assert new_tokens(model, tokens, 3, mask=tokens >= 0) == alone


def test_a_row_ends_at_a_stop_token_and_the_others_go_on(model):
    tokens = torch.tensor([[3, 1], [9, 5], [2, 6], [8, 4]])
    options = {"temperature": 50.0, "generator": torch.Generator().manual_seed(0)}
    free = new_tokens(model, tokens, 4, **options)
    stop = free[0][1]
    options["generator"].manual_seed(0)
    stopped = new_tokens(model, tokens, 4, stop=[stop], **options)
    assert any(stop not in row for row in free)
    for row, whole in zip(stopped, free, strict=True):
        kept = whole[: whole.index(stop) + 1] if stop in whole else whole
        filler = [] if model.architecture == "thretnet" else [stop] * (4 - len(kept))
        assert row == kept + filler


def test_it_returns_once_every_row_has_stopped(model):
    rows = new_tokens(model, torch.tensor([[3, 1], [9, 5]]), 10**9, stop=range(model.config.vocab))
    assert [len(row) for row in rows] == [1, 1]


def test_a_tiny_top_p_is_greedy(model):
    tokens = torch.tensor([[3, 1], [9, 5]])
    assert new_tokens(model, tokens, 3, temperature=50.0, top_p=1e-6) == new_tokens(
        model, tokens, 3
    )


@pytest.mark.parametrize(
    "top_p, chances",
    [(0.4, [0, 1, 0, 0]), (0.6, [0, 0.625, 0, 0.375]), (1.0, [0.05, 0.5, 0.15, 0.3])],
)
def test_top_p_draws_from_the_fewest_tokens_that_reach_it(top_p, chances):
    logits = torch.tensor([0.05, 0.5, 0.15, 0.3]).log().expand(20_000, 4)
    drawn = sample(logits, 1.0, torch.Generator().manual_seed(0), top_p)
    shares = drawn.flatten().bincount(minlength=4) / len(drawn)
    assert shares.tolist() == pytest.approx(chances, rel=0.1, abs=0)


@pytest.mark.parametrize(
    "name, value",
    [
        ("top_p", 0),
        ("top_p", 1.5),
        ("top_p", float("nan")),
        ("stop", [99]),
        ("stop", 3),
        ("stop", "3"),
        ("mask", torch.tensor([[True, False, True]])),
        ("mask", torch.tensor([[True, True]])),
    ],
)
def test_a_bad_option_is_named(model, name, value):
    with pytest.raises(ValueError, match=name):
        model.generate(torch.tensor([[3, 1, 2]]), 2, **{name: value})


def test_no_new_tokens_draw_no_random_numbers(model):
    generator = torch.Generator().manual_seed(0)
    before = generator.get_state()
    tokens = torch.tensor([[3, 1]])
    assert new_tokens(model, tokens, 0, temperature=1.0, generator=generator) == [[]]
    assert generator.get_state().equal(before)
