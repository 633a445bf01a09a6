"""`select` and `extend_padded` in every model, against each row run alone."""

import copy
import functools

import pytest
import torch
from torch.utils._pytree import tree_leaves

from seqconform.impls.compiled.prizma import fused
from seqconform.impls.language_model import LanguageModel
from seqconform.models import (
    CompiledPrismeLM,
    CompiledPrizmaLM,
    CompiledThRetNetLM,
    PrismeLM,
    PrizmaLM,
    ThRetNetLM,
)

PRIZMA = {"vocab": 11, "d_model": 12, "n_heads": 3, "n_layers": 2, "window": 4, "gated": True}
PRIZMA |= {"rope": True, "learned_pos": True}
PRISME = {"vocab": 11, "d_model": 8, "n_layers": 2, "n_heads": 4, "n_kv_heads": 2, "head_dim": 2}
PRISME |= {"d_ff": 7, "workspace_width": 6, "workspace_heads": 2, "workspace_ff": 5}
CONFIGS = {
    "prizma": PRIZMA,
    "prisme": PRISME | {"max_budget": 2, "cost_weight": 0.0},
    "thretnet": {"vocab": 11, "eor": 0},
}
TYPES = [PrizmaLM, CompiledPrizmaLM, PrismeLM, CompiledPrismeLM, ThRetNetLM, CompiledThRetNetLM]

# 0 is ThRetNet's EOR, so its rows are in all three regions. Rows 0 and 2 are equally long.
PROMPTS = [[3, 0, 5], [7], [2, 9, 4], [1, 0, 6, 0, 8]]
STARTS = [0, 5, 2, 1]


@functools.cache
def build(model_type, **options):
    """Noise wakes the paths that are silent at initialisation."""
    model = model_type.from_seed(CONFIGS[model_type.architecture] | options, 0).double()
    generator = torch.Generator().manual_seed(0)
    noise = 0.02 if model_type.architecture == "thretnet" else 0.3
    for parameter in model.parameters():
        parameter.data += noise * torch.randn(parameter.shape, generator=generator)
    return model


@pytest.fixture(params=TYPES, ids=lambda each: each.__name__)
def model(request):
    return build(request.param)


@pytest.fixture(autouse=True)
def without_gradients():
    """Only then do the compiled models take their fused paths."""
    with torch.no_grad():
        yield


def padded(rows, starts=None, pad=-100, width=None):
    starts = starts or [0] * len(rows)
    width = width or max(start + len(row) for start, row in zip(starts, rows, strict=True))
    tokens = torch.full((len(rows), width), pad)
    mask = torch.zeros_like(tokens, dtype=torch.bool)
    for index, (start, row) in enumerate(zip(starts, rows, strict=True)):
        tokens[index, start : start + len(row)] = torch.tensor(row)
        mask[index, start : start + len(row)] = True
    return tokens, mask


def alone(model, row):
    return model.extend(torch.tensor([row]), model.init_state(1))[0][0]


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-8, atol=1e-8)


class Batch:
    """A state beside the tokens that each of its rows has seen. Every call checks its logits."""

    def __init__(self, model, state=None, seen=((),) * 4):
        self.model, self.seen = model, seen
        self.state = model.init_state(len(seen)) if state is None else state

    def _after(self, rows, logits, state):
        seen = [[*old, *new] for old, new in zip(self.seen, rows, strict=True)]
        for whole, new, scores in zip(seen, rows, logits, strict=True):
            assert_close(scores, alone(self.model, whole)[len(whole) - len(new) :])
        return Batch(self.model, state, seen)

    def extend_padded(self, rows, starts=None):
        tokens, mask = padded(rows, starts)
        logits, state = self.model.extend_padded(tokens, mask, self.state)
        assert logits.shape == (*tokens.shape, 11)
        assert not logits[~mask].any()
        return self._after(rows, logits[mask].split(list(map(len, rows))), state)

    def extend(self, rows):
        return self._after(rows, *self.model.extend(torch.tensor(rows), self.state))

    def step(self, *ids):
        rows = [[each] for each in ids]
        return self._after(rows, *self.model.step(torch.tensor(rows), self.state))

    def step_live(self, *ids):
        """None marks a row that has ended."""
        rows = [[] if each is None else [each] for each in ids]
        tokens, mask = padded(rows, width=1)
        logits, state = self.model.step_live(tokens, self.state, mask[:, 0])
        assert logits.shape == (len(ids), 1, 11)
        assert not logits[~mask].any()
        return self._after(rows, logits[mask].split(list(map(len, rows))), state)

    def select(self, *rows):
        state = self.model.select(self.state, torch.tensor(rows))
        return Batch(self.model, state, [self.seen[row] for row in rows])


def test_every_method_continues_rows_at_different_positions(model):
    batch = Batch(model).extend_padded(PROMPTS, STARTS).step(1, 2, 3, 4)
    batch = batch.extend([[5, 6], [7, 8], [9, 1], [2, 3]]).select(3, 2, 1, 0, 2)
    batch = batch.extend_padded([[4], [5, 6], [0, 7, 8], [9], [1, 2]], [2, 0, 0, 1, 1])
    batch.step(5, 4, 3, 2, 1).select(4, 1).step(6, 7)


def test_padding_continues_an_ordinary_state(model):
    batch = Batch(model).extend([[1, 2], [3, 4], [5, 6], [7, 8]])
    batch.extend_padded(PROMPTS, STARTS).step(1, 2, 3, 4)
    batch.step(4, 3, 2, 1)


def test_prisme_without_a_budget_has_an_empty_bank():
    for model_type in (PrismeLM, CompiledPrismeLM):
        batch = Batch(build(model_type, max_budget=0)).extend_padded(PROMPTS, STARTS)
        batch.select(1, 0, 0).step(1, 2, 3)


def test_what_pads_hold_changes_no_bit(model):
    results = []
    for pad in (-100, 0, 4, 2**31 - 1):
        tokens, mask = padded(PROMPTS, STARTS, pad)
        logits, state = model.extend_padded(tokens.int(), mask, model.init_state(4))
        results.append(torch.cat([logits, model.step(torch.full((4, 1), 5), state)[0]], 1))
    assert all(torch.equal(each, results[0]) for each in results)


def test_without_pads_it_is_extend(model):
    tokens, mask = padded([[1, 2, 3], [4, 0, 6]])
    logits, state = model.extend_padded(tokens, mask, model.init_state(2))
    expected, ordinary = model.extend(tokens, model.init_state(2))
    assert torch.equal(logits, expected)
    assert type(state) is type(ordinary)


def test_a_state_is_ordinary_again_once_its_rows_are_level(model):
    batch = Batch(model).extend_padded(PROMPTS)
    levelled = batch.extend_padded([[1, 2, 3], [4, 5, 6, 7, 8], [9, 1, 2], [3]])
    for level in (levelled, batch.select(2, 0, 0, 2)):
        ordinary = model.extend(torch.tensor(level.seen), model.init_state(4))[1]
        assert_close(*(tree_leaves(each) for each in (level.state, ordinary)))
        level.step(1, 2, 3, 4)


@pytest.mark.parametrize("prompts", [[[1, 2], [3, 0]], [[1, 2], [3]]], ids=["even", "uneven"])
@pytest.mark.parametrize("rows", [(0, 1), (1, 1)])
def test_old_and_new_states_never_disturb_one_another(model, prompts, rows):
    old = Batch(model, seen=[[], []]).extend_padded(prompts)
    new = old.select(*rows)
    branches = [new.step(4, 5), old.step(6, 7), old.extend_padded([[8], [9]]), new.step(1, 2)]
    for branch in branches:
        branch.step(3, 4)


def test_rows_of_an_empty_state_can_be_selected(model):
    Batch(model, seen=[[]]).select(0, 0).step(1, 2)


def test_gradients_are_those_of_the_rows_alone(model):
    """The loss is on the last call, so it reaches the prompts only through the states."""
    rows, more, last = [3, 0, 0, 1], [[1], [2, 3, 4], [5], [6, 7, 8]], [9, 8, 7, 6]
    parameters = list(model.parameters())

    def gradients(logits):
        return torch.autograd.grad(logits.sin().sum(), parameters, materialize_grads=True)

    with torch.enable_grad():
        first, state = model.extend_padded(*padded(PROMPTS, STARTS), model.init_state(4))
        state = model.extend_padded(*padded(more), model.select(state, torch.tensor(rows)))[1]
        logits = model.extend(torch.tensor(last)[:, None], state)[0]
        wholes = [[*PROMPTS[r], *new, end] for r, new, end in zip(rows, more, last, strict=True)]
        expected = [alone(model, whole)[-1:] for whole in wholes] + [alone(model, PROMPTS[1])]
        ours = torch.cat([logits[:, 0], first[1]])
        # A gradient rounds in proportion to its largest value, and ThRetNet's pass 20,000.
        # Its rows alone move by 6e-9 of that when the weights move by one rounding.
        share = 1e-7 if model.architecture == "thretnet" else 1e-9
        for found, wanted in zip(gradients(ours), gradients(torch.cat(expected)), strict=True):
            torch.testing.assert_close(
                found, wanted, rtol=0, atol=share * max(1, wanted.abs().max())
            )
        assert not model.step(torch.tensor(last)[:, None], state)[0].requires_grad


@pytest.mark.parametrize("model_type", [PrismeLM, CompiledPrismeLM])
def test_prisme_traces_an_uneven_state(model_type):
    model, tokens = build(model_type), torch.tensor([[1, 2], [3, 4], [5, 6], [7, 8]])
    *traced, _ = model.extend_traced(tokens, Batch(model).extend_padded(PROMPTS).state)
    assert traced[1].any()
    for row, prompt in enumerate(PROMPTS):
        expected = model.forward_traced(torch.tensor([prompt + tokens[row].tolist()]))
        assert_close([each[row] for each in traced], [each[0, -2:] for each in expected])


def test_rows_that_are_not_live_keep_their_state(model):
    batch = Batch(model, seen=[[], []]).extend([[1], [2]]).step_live(3, None).step_live(None, None)
    batch.step_live(None, 4).step_live(None, 5).step(6, 7)
    with pytest.raises(ValueError, match=r"live must have an entry for each row, \[2\], not \[1\]"):
        model.step_live(torch.tensor([[1], [2]]), batch.state, torch.tensor([True]))


def test_prefill_gives_each_row_the_logits_of_forward(model):
    tokens, mask = padded(PROMPTS, STARTS)
    logits, state = model.prefill(tokens, mask)
    stepped = model.step(torch.full((4, 1), 5), state)[0]
    assert not logits[~mask].any()
    for row in (1, 3):
        own, after = model.prefill(torch.tensor([PROMPTS[row]]))
        assert_close(logits[row, mask[row]], own[0])
        assert_close(stepped[row], model.step(torch.tensor([[5]]), after)[0][0])


PRIZMA_OPTIONS = [
    {"n_delta": 2, "window": 1, "short_conv": 1},
    {"surprise_gate": True, "feat_map": "quad2", "banded_window": True, "state_norm": True},
    {"decoupled_gate": True, "feat_map": "rand_linear", "short_conv": 0, "out_gate": True},
    {"write_mode": "additive", "route_readout": False, "use_window": False, "rope": False},
    {"use_workspace": False, "gated": False, "window": 40, "short_conv": 6},
]


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize("model_type", [PrizmaLM, CompiledPrizmaLM])
@pytest.mark.parametrize("options", PRIZMA_OPTIONS, ids=lambda each: next(iter(each)))
def test_prizma_pads_under_every_option(model_type, options, trains, monkeypatch):
    monkeypatch.setattr(fused, "ROWS_PER_THREAD", 1)  # so that rows end in different native calls
    long = [token % 11 for token in range(70)]
    with torch.set_grad_enabled(trains):
        batch = Batch(build(model_type, max_len=96, **options)).extend_padded(PROMPTS, STARTS)
        batch = batch.extend_padded([[1], long, long[:33], [2, 3]]).step_live(1, None, 2, 3)
        batch.extend([[1, 2, 3, 4, 5]] * 4).select(3, 0).step(1, 2)


def test_dense_layers_never_meet_a_pad(model):
    model, sizes, rows = copy.deepcopy(model), [], [[1], [2, 3, 4, 5], [6, 7]]
    for name, module in model.named_modules():
        if name.endswith(("W_qkv", "W_o", "mlp", "mlp_up", "head", "q_proj", "o_proj")):
            module.register_forward_pre_hook(
                lambda _, given: sizes.append(given[0].shape[:2].numel())
            )
    model.extend_padded(*padded(rows, [2, 0, 1]), model.init_state(3))
    assert max(sizes) == 7


def test_a_row_at_its_last_position_may_be_padded():
    batch = Batch(build(PrizmaLM, max_len=4), seen=[[], []]).extend_padded([[1, 2, 3], [4]])
    batch = batch.extend_padded([[5], [6, 7]]).step_live(None, 8)
    with pytest.raises(ValueError, match="5 long"):
        batch.step_live(1, None)


def test_a_third_eor_is_traced_to_its_row():
    model = build(ThRetNetLM)
    with pytest.raises(ValueError, match=r"(?s)tokens\[1, 2\] is .* third EOR.*first real token"):
        model.extend_padded(*padded([[1], [0, 0, 0]]), model.init_state(2))


def test_an_uneven_state_can_be_copied_and_passed_by_name():
    model = build(CompiledPrismeLM)
    state, tokens = Batch(model).extend_padded(PROMPTS).state, torch.full((4, 1), 5)
    by_name = model.extend(tokens=tokens, state=copy.deepcopy(state))[0]
    assert torch.equal(by_name, model.step(tokens, state)[0])


class Chunking:
    """It splits a call, and would show if it ran twice or not at all."""

    def extend(self, tokens, state):
        parts = []
        for chunk in tokens.split(2, dim=1):
            logits, state = super().extend(chunk, state)
            parts.append(3 * logits)
        return torch.cat(parts, 1), state


@pytest.mark.parametrize("base", [CompiledPrizmaLM, CompiledPrismeLM, CompiledThRetNetLM])
def test_an_override_of_extend_applies_to_pads_and_ended_rows(base):
    batch = Batch(build(type("Overriding", (Chunking, base), {}))).extend_padded(PROMPTS, STARTS)
    batch.step_live(1, None, 3, 4).select(3, 1).extend([[5, 6, 7], [7, 8, 9]])


class Hookless(LanguageModel):
    config_type = PrizmaLM.config_type

    def init_state(self, batch):
        return 0

    def extend(self, tokens, state):
        return tokens[..., None].float(), state + 1


class Boxed(PrizmaLM):
    def init_state(self, batch):
        return [super().init_state(batch)]

    def extend(self, tokens, state):
        logits, after = super().extend(tokens, state[0])
        return logits, [after]


@pytest.mark.parametrize("model_type", [Hookless, Boxed])
def test_a_model_with_its_own_state_decodes_and_names_the_hooks_it_lacks(model_type):
    model = model_type.from_seed(PRIZMA, 0)
    assert model.generate(torch.tensor([[1, 2]]), 2).shape == (1, 4)
    with pytest.raises(NotImplementedError, match="select and with_remaining"):
        model.select(model.init_state(2), torch.tensor([1]))
    with pytest.raises(NotImplementedError, match="select and with_remaining"):
        model.extend_padded(*padded(PROMPTS), model.init_state(4))


def test_the_hooks_serve_a_state_of_ones_own():
    class Hooked(Boxed):
        def select(self, state, rows):
            return [super().select(state[0], rows)]

        def with_remaining(self, state, counts):
            return [super().with_remaining(state[0], counts)]

    Batch(build(Hooked)).extend_padded(PROMPTS, STARTS).select(3, 1, 1).step(1, 2, 3)


@pytest.mark.parametrize(
    ("mask", "error", "message"),
    [
        ([[True] * 3] * 2, TypeError, "mask must be a tensor"),
        (torch.ones(2, 3, dtype=torch.int64), TypeError, "mask must be bool"),
        (torch.ones(1, 3).bool(), ValueError, r"shape of tokens, \[2, 3\], not \[1, 3\]"),
        (torch.tensor([[1, 1, 1], [1, 0, 1]]).bool(), ValueError, "row 1 .* pad between"),
        (torch.tensor([[0, 0, 0], [1, 1, 0]]).bool(), ValueError, "row 0 .* no real token"),
        (torch.ones(2, 3).bool(), ValueError, "tokens holds -100"),
    ],
)
def test_names_a_bad_mask(model, mask, error, message):
    with pytest.raises(error, match=message):
        model.extend_padded(torch.tensor([[1, 2, 3], [4, 5, -100]]), mask, model.init_state(2))


@pytest.mark.parametrize(
    ("rows", "error", "message"),
    [
        ([0], TypeError, "rows must be a tensor"),
        (torch.tensor([True, False]), TypeError, "int64 or int32"),
        (torch.tensor([[0]]), ValueError, r"shape \[count\]"),
        (torch.tensor([], dtype=torch.int64), ValueError, "at least 1"),
        (torch.tensor([0, 2]), ValueError, "holds 2, but the state has rows 0 to 1"),
        (torch.tensor([-1]), ValueError, "holds -1"),
    ],
)
def test_names_bad_rows(model, rows, error, message):
    with pytest.raises(error, match=message):
        model.select(model.init_state(2), rows)


def test_names_tokens_that_do_not_fit_the_state(model):
    state, (tokens, mask) = Batch(model).extend_padded(PROMPTS).state, padded([[1]] * 5)
    for use in (model.step, model.extend, lambda ids, it: model.extend_padded(ids, mask, it)):
        with pytest.raises(ValueError, match="tokens has 5 rows, but the state has 4"):
            use(tokens, state)
        with pytest.raises(TypeError, match="tokens must be a tensor"):
            use(tokens.tolist(), state)


def test_names_a_foreign_state(model):
    other = build(PrismeLM if model.architecture == "prizma" else PrizmaLM)
    foreign = [(state, TypeError) for state in (None, other.init_state(4))]
    foreign.append((Batch(other).extend_padded(PROMPTS).state, TypeError))
    if model.architecture != "thretnet":
        shallow = build(type(model), n_layers=1)
        foreign.append((Batch(shallow).extend_padded(PROMPTS).state, ValueError))
    tokens, mask = padded([[1]] * 4)
    for state, error in foreign:
        with pytest.raises(error, match=r"state (must come|comes) from"):
            model.select(state, torch.tensor([0]))
        with pytest.raises(error, match=r"state (must come|comes) from"):
            model.extend_padded(tokens, mask, state)
        with pytest.raises(error, match=r"state (must come|comes) from"):
            model.step(tokens, state)
