"""The options of `generate`, in every architecture."""

import copy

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
    return model.generate(tokens, count, **options)[:, tokens.shape[1] :].tolist()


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
        assert row == kept + [stop] * (4 - len(kept))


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


def seeded():
    return torch.Generator().manual_seed(0)


def test_top_p_alone_samples_at_temperature_one(model):
    tokens = torch.tensor([[3, 1]]).expand(16, 2)
    alone = new_tokens(model, tokens, 1, top_p=0.999, generator=seeded())
    assert alone == new_tokens(model, tokens, 1, top_p=0.999, temperature=1, generator=seeded())
    assert new_tokens(model, tokens, 1, top_p=0.9, temperature=0) == new_tokens(model, tokens, 1)


def test_generation_in_two_calls_is_generation_in_one(model):
    tokens, hot = padded("right"), {"temperature": 50.0}
    whole = model.generate(tokens, 4, mask=tokens >= 0, generator=seeded(), **hot)
    hot["generator"] = seeded()
    first, state = model.generate(tokens, 2, mask=tokens >= 0, return_state=True, **hot)
    second = model.generate(first[:, -1:], 2, state=state, **hot)
    assert torch.equal(torch.cat([first, second[:, 1:]], 1), whole)


def test_the_state_lacks_only_each_rows_last_token_whenever_it_stopped(model):
    tokens, hot = torch.tensor([[3, 1], [9, 5]]), {"temperature": 50.0}
    stop = new_tokens(model, tokens, 1, generator=seeded(), **hot)[0]
    rows, state = model.generate(tokens, 3, stop=stop, return_state=True, generator=seeded(), **hot)
    assert rows[0, 2:].tolist() == stop * 3 and stop[0] not in rows[1, 2:-1]
    found, _ = model.step(rows[:, -1:], state)
    for row, made in enumerate((1, 3)):
        prompt, new = rows[[row], :2], rows[[row], 2 : 2 + made]
        expected, _ = model.extend(new, model.prefill(prompt)[1])
        torch.testing.assert_close(found[row, 0], expected[0, -1], atol=1e-3, rtol=1e-3)


def test_a_state_needs_a_new_token_to_go_on_from(model):
    with pytest.raises(ValueError, match="new_tokens"):
        model.generate(torch.tensor([[3, 1]]), 0, return_state=True)


@pytest.mark.parametrize("temperature", [0.0, 1.0])
def test_weights_that_are_not_finite_give_an_error_and_no_token(model, temperature):
    broken = copy.deepcopy(model)
    next(broken.parameters()).detach()[7] = torch.nan  # one token's embedding, and so its logit
    with pytest.raises(ValueError, match="logit of row 0 is nan"):
        broken.generate(torch.tensor([[3, 1]]), 2, temperature=temperature)


def test_a_banned_token_is_no_fault():
    assert sample(torch.tensor([[-torch.inf, 0.0]]), 1.0).item() == 1
