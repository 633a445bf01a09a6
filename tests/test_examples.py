"""The examples run, their tasks are what they say, and their scores count the right things."""

import re

import pytest
import torch
from torch.nn import functional as F

from examples import prisme_aliases as aliases
from examples import prizma_recall as recall
from examples import thretnet_gradient as gradient
from examples import thretnet_median as median
from examples.data import Sets
from examples.training import train
from seqconform.models import CompiledPrismeLM, CompiledPrizmaLM


@pytest.fixture
def generator():
    return torch.Generator().manual_seed(0)


@pytest.mark.parametrize(("example", "figures"), [(recall, 10), (aliases, 25), (median, 5)])
def test_an_example_trains_and_reports(example, figures, monkeypatch, capsys):
    monkeypatch.setattr(example, "BATCH", 2)
    example.main(steps=1, test_rows=3)
    printed = capsys.readouterr().out
    assert "step 1, mean loss" in printed
    assert len(re.findall(r"\d\.\d%", printed)) == figures


def test_no_held_out_set_is_trained_on(generator):
    sets = Sets(6, 3)
    held_out, seen = (
        set(map(tuple, x.tolist())) for x in (sets.held_out, sets.batch(500, generator))
    )
    assert (len(held_out), len(seen), len(held_out | seen)) == (5, 15, 20)


def test_a_parameter_trains_at_the_first_rate_that_names_it():
    model = torch.nn.ParameterDict({name: torch.zeros(1) for name in ("ab", "ac", "b")})
    train("", model, lambda: -sum(model.values()).sum(), 1, 0.5, {"ab": 2.0, "a": 0.0})
    # Adam's first step is as long as its rate.
    assert [weight.item() for weight in model.values()] == pytest.approx([2, 0, 0.5])


@pytest.mark.parametrize(("pairs", "gap"), [(3, 0), (6, 32)])
def test_recall_asks_for_each_stored_value_once(pairs, gap, generator):
    rows = recall.make_rows(Sets(16, 6).held_out[:4], pairs, gap, generator)
    for row in rows.tolist():
        stored, filler, asked = row[: 2 * pairs], row[2 * pairs : -2 * pairs], row[-2 * pairs :]
        table = dict(zip(stored[::2], stored[1::2], strict=True))
        assert len(table) == pairs and filler == [recall.FILLER] * gap
        assert dict(zip(asked[::2], asked[1::2], strict=True)) == table
    perfect = F.one_hot(rows.roll(-1, 1), recall.CONFIG.vocab)
    assert recall.accuracy(perfect, rows, pairs) == 1
    assert recall.accuracy(F.one_hot(rows), rows, pairs) == 0
    perfect[0] = 0
    assert recall.accuracy(perfect, rows, pairs) == 0.75


@pytest.mark.parametrize("memory", [False, True])
def test_only_the_memory_carries_a_token_past_the_windows_reach(memory):
    config = recall.CONFIG.model_copy(update={"use_workspace": memory})
    rows = torch.zeros(2, recall.REACH + 2, dtype=torch.int64)
    rows[1, 0] = 1
    first, second = CompiledPrizmaLM.from_seed(config, 0).double()(rows)
    assert ((first - second)[-2:].abs().amax(-1) > 1e-12).tolist() == [True, memory]


def test_the_targets_are_what_the_program_computes(generator):
    rows = aliases.make_rows(Sets(12, 8).held_out[:8], generator)
    for row in zip(*(part.tolist() for part in rows), strict=True):
        values, questions = {}, []
        for token, target, lookups in zip(*row, strict=True):
            if token < aliases.FIRST_ALIAS:
                name, values[name] = divmod(token, 12)
                assert (target, lookups) == (aliases.NO_TARGET, 0)
                continue
            if token < aliases.FIRST_QUESTION:
                alias, variable = divmod(token - aliases.FIRST_ALIAS, 8)
                name, values[name] = 8 + alias, values[variable]
                assert lookups == 1
            else:
                name = token - aliases.FIRST_QUESTION
                questions.append(lookups)
                assert lookups == (1 if name < 8 else 2)
            assert divmod(target, 12) == (name, values[name])
        assert sorted(questions) == [1, 1, 1, 2, 2, 2]


def test_answers_and_edits_are_counted_by_their_lookups(generator):
    rows = aliases.make_rows(Sets(12, 8).held_out[:4], generator)
    answers = torch.where(rows.lookups == 1, rows.targets, 0)
    actions = torch.where(rows.lookups == 2, 5, aliases.STOP)[..., None]
    assert aliases.scores(F.one_hot(answers), actions, rows) == {
        **{"right, 1": 1, "right, 2": 0},
        **{"edits, 0": 0, "edits, 1": 0, "edits, 2": 1},
    }


def test_each_own_rate_names_parameters_of_prisme():
    names = CompiledPrismeLM(aliases.CONFIG).trainable()
    assert all(any(name.startswith(prefix) for name in names) for prefix in aliases.OWN_RATES)


class Solver:
    """Sorts unless it is given the reasoning, and takes the median of one region or the other."""

    def __init__(self, answers_from):
        self.answers_from = answers_from

    def generate(self, tokens, count):
        rows = []
        for row in tokens.tolist():
            regions = {"prompt": sorted(row[:5]), "reasoning": row[6:11] or sorted(row[:5])}
            answer = regions[self.answers_from][2]
            rows.append([*row[:5], 0, *regions["reasoning"], 0, answer, 0][: len(row) + count])
        return torch.tensor(rows)


class EndsAtOnce:
    def generate(self, tokens, count):
        return F.pad(tokens, (0, min(count, 2)), value=median.EOR)


@pytest.mark.parametrize(
    ("model", "shares"),
    [
        (Solver("reasoning"), [1, 1, 1, 1, 0]),
        (Solver("prompt"), [1, 1, 1, 0, 1]),
        (EndsAtOnce(), [0, 0, 0, 0, 0]),
    ],
)
def test_the_median_is_judged_on_what_is_generated(model, shares, generator):
    rows = median.make_rows(Sets(12, 5).held_out[:20], generator)
    assert list(median.evaluate(model, rows).values()) == shares


def test_closed_shocks_tame_thretnets_first_gradient(monkeypatch, capsys):
    monkeypatch.delitem(gradient.CHANGES, "float64")
    gradient.main(batches=1)
    printed = capsys.readouterr().out

    def figures(quantity):
        return [float(x) for x in re.search(f"{quantity} +(.*)", printed)[1].split()]

    fresh, softened, closed = figures("gradient in all weights")
    assert fresh > 1000 and softened < fresh and closed < 50
    # With closed shocks every layer is the identity, forwards and backwards.
    for quantity in ("gradient into layer", "RMS into layer"):
        assert figures(f"{quantity} 0")[-1] == figures(f"{quantity} 12")[-1] > 0
