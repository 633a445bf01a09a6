"""The torch.compile engine against the reference: on a GPU, and on the CPU without Inductor."""

import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from torch._dynamo.utils import counters
from torch.utils._pytree import tree_leaves

from seqconform.impls.compiled import engine, static_state
from seqconform.spec.prisme.actions import STOP
from tests.compiled import models
from tests.compiled.models import MODELS, TOKENS, assert_same
from tests.compiled.test_changed_layers import hook, lora, pruned_and_trained, weight_norm

assert_equal = partial(assert_same, rtol=0, atol=0)
COMPILE = torch.compile
WRITTEN = []  # the address of each buffer that a step's graph has written


def replayable(graph, examples):
    """Holds a graph to a CUDA graph's rules: only static inputs change, and results do not last."""
    results = []

    def run(*inputs):
        for stale in results:
            stale.fill_(True if stale.dtype == torch.bool else -7)
        tensors = [(x, x._version) for x in inputs if torch.is_tensor(x)]
        results[:] = [x.clone() for x in graph(*inputs)]
        written = [x for x, version in tensors if x._version != version]
        assert all(hasattr(x, "_dynamo_static_input_type") for x in written)
        WRITTEN.extend(x.data_ptr() for x in written if x.numel())
        return tuple(results)

    return run


def stand_in(function, *, mode, **options):
    backend = replayable if mode == "reduce-overhead" else "eager"
    return COMPILE(function, backend=backend, fullgraph=True, **options)


@pytest.fixture(params=["cpu", "cuda"])
def device(request, monkeypatch):
    if request.param == "cpu":
        monkeypatch.setattr(torch, "compile", stand_in)
    elif not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    engine.compiled.cache_clear()
    torch.compiler.reset()
    counters.clear()
    WRITTEN.clear()
    yield request.param
    engine.compiled.cache_clear()


def graphs():
    return counters["stats"]["unique_graphs"]


def pair(architecture, device, **options):
    ours, reference = (model.to(device) for model in models.pair(architecture, **options))
    return ours.use_engine("torch.compile" if device == "cpu" else "auto"), reference


def decode(model, tokens, state=None):
    state, logits = state or model.init_state(len(tokens)), []
    for token in tokens.split(1, dim=1):
        scores, state = model.step(token, state)
        logits.append(scores)
    return torch.cat(logits, 1), state


def draw(device, *shape):
    """Without ThRetNet's EOR."""
    return torch.randint(1, 11, shape, generator=torch.Generator().manual_seed(1)).to(device)


@pytest.mark.parametrize(
    "options",
    [
        {"rope": True, "learned_pos": True, "out_gate": True, "state_norm": True, "gated": True},
        {"surprise_gate": True, "decoupled_gate": True, "feat_map": "quad2_lowrank"},
        {"n_delta": 2, "short_conv": 0, "window": 1, "precision_gate": "uniform"},
        {"write_mode": "additive", "use_window": False, "window": 99, "feat_map": "quad2"},
        {"use_workspace": False, "route_readout": False, "window": 600},
    ],
)
def test_prizma_has_one_graph_for_steps_and_one_for_rows(options, device, monkeypatch):
    monkeypatch.setattr(static_state, "SMALLEST_CAPACITY", 4)
    ours, reference = pair("prizma", device, **options)
    for tokens in (draw(device, 3, 10), draw(device, 2, 4)):
        assert_same(decode(ours, tokens), decode(reference, tokens))
        assert_same(ours(tokens), reference(tokens))
    assert graphs() == 2


@pytest.mark.parametrize("budget", [0, 3])
def test_prisme_decodes_across_capacities(budget, device, monkeypatch):
    monkeypatch.setattr(static_state, "SMALLEST_CAPACITY", 4)
    ours, reference = pair("prisme", device, max_budget=budget)
    tokens = draw(device, 3, 12)
    if budget:  # stop about half of the time
        first_values = reference.forward_traced(tokens)[2][..., 0]
        for model in (ours, reference):
            model.controller.heads.bias.data[0] -= first_values.detach().quantile(0.6)
    state, traced = ours.init_state(3), []
    for token in tokens.split(1, dim=1):
        with torch.no_grad():
            *results, state = ours.extend_traced(token, state)
        traced.append(results)
    expected = reference.forward_traced(tokens)
    assert_same([torch.cat(each, 1) for each in zip(*traced, strict=True)], list(expected))
    assert_same(ours.extend(tokens, state)[0], reference(tokens.repeat(1, 2))[:, 12:])
    assert {0, budget} <= set((expected[1] != STOP).sum(-1).flatten().tolist())
    assert graphs() == (5 if budget else 1)  # the layer; the bank, a choice, an edit, the readout


def test_thretnet_decodes_rows_in_different_regions(device):
    ours, reference = pair("thretnet", device)
    tokens = TOKENS.to(device)
    found, expected = decode(ours, tokens), decode(reference, tokens)
    assert_same(found, expected)
    last, live = tokens[:, -1:], torch.tensor([False, True, True], device=device)
    with torch.no_grad():
        assert_same(
            ours.step_live(last, found[1], live), reference.step_live(last, expected[1], live)
        )
    assert graphs() == 4  # one for each branch


@pytest.mark.parametrize("architecture", MODELS)
@pytest.mark.slow
def test_new_rows_lengths_and_positions_compile_nothing(architecture, device, monkeypatch):
    monkeypatch.setattr(static_state, "SMALLEST_CAPACITY", 4)
    ours, reference = pair(architecture, device)
    counts = []
    for rows, length in [(3, 3), (2, 2), (5, 12), (4, 70)]:
        tokens, found = draw(device, rows, length), []
        for model in (ours, reference):
            model.zero_grad()
            model(tokens).square().sum().backward()
            gradients = [each.grad for each in model.parameters()]
            with torch.no_grad():
                state = model.extend(tokens, model.init_state(rows))[1]
            found.append((gradients, decode(model, tokens[:, :2], state)))
        assert_same(*found)
        counts.append(graphs())
    assert counts[0] > 1
    assert counts == counts[:1] * 4


@pytest.mark.parametrize("architecture", MODELS)
@pytest.mark.slow
def test_states_are_values_and_rows_can_be_padded_selected_and_generated(architecture, device):
    ours, reference = pair(architecture, device)
    tokens = draw(device, 4, 4)
    state = decode(ours, tokens)[1]
    first = ours.step(tokens[:, :1], state)
    kept = copy.deepcopy((state, first))
    decode(ours, tokens.flip(0), state)
    mask = torch.arange(4, device=device) < torch.tensor([4, 2, 2, 4], device=device)[:, None]
    made = ours.generate(tokens, 6, mask=mask)
    expected = reference.generate(tokens, 6, mask=mask)
    ours.generate(tokens.flip(1), 3)
    assert_same(made, expected)
    assert_equal((state, first), kept)
    assert_equal(ours.step(tokens[:, :1], state), first)
    rows = torch.tensor([2, 2, 0])
    assert_same(ours.step(tokens[rows, :1], ours.select(state, rows))[0], first[0][rows])


@pytest.mark.parametrize("architecture", ["prizma", "prisme"])
@pytest.mark.slow
def test_other_pads_and_ended_rows_compile_nothing(architecture, device, monkeypatch):
    monkeypatch.setattr(static_state, "SMALLEST_CAPACITY", 4)
    options = {"rope": True, "gated": True, "window": 5} if architecture == "prizma" else {}
    ours, reference = pair(architecture, device, **options)
    counts = []
    for lengths in ([3, 1, 2], [2, 9, 4, 7]):
        tokens, found = draw(device, len(lengths), max(lengths)), []
        mask = torch.arange(max(lengths), device=device) < tokens.new_tensor(lengths)[:, None]
        for model in (ours, reference):
            model.zero_grad()
            model.prefill(tokens, mask)[0].square().sum().backward()
            results = [[each.grad for each in model.parameters()]]
            with torch.no_grad():
                state = model.prefill(tokens, mask)[1]
            for column in (-1, -2):  # the rows that reach it wait, and the others catch up
                results.append(model.step_live(tokens[:, :1], state, ~mask[:, column]))
                state = results[-1][1]
            found.append((results, model.generate(tokens, 8, mask=mask, stop=[2, 5, 7, 9])))
        assert_same(*found)
        counts.append(graphs())
    assert counts[0] == counts[1] > 1


@pytest.fixture
def prizma(device):
    return *pair("prizma", device), draw(device, 2, 5)


def test_steps_write_the_same_buffers_and_generate_copies_its_state_in_once(
    prizma, device, monkeypatch
):
    ours, _, tokens = prizma
    copies, copy_ = [], torch._foreach_copy_
    monkeypatch.setattr(torch, "_foreach_copy_", lambda *a: copies.append(1) or copy_(*a))
    state = decode(ours, tokens)[1]
    ours.generate(tokens, 7)
    assert len(copies) == 5 + 1
    if device == "cpu":
        assert len(set(WRITTEN)) == len(tree_leaves(state.blocks))
        assert not set(WRITTEN) & {x.data_ptr() for x in tree_leaves(state.blocks)}


@pytest.mark.parametrize("architecture", MODELS)
def test_each_model_generates_in_the_buffers_but_a_subclass_does_not(architecture, monkeypatch):
    """Our classes are known by their module's name, and a miss would only be slow."""
    monkeypatch.setattr(engine, "compiled", lambda function, mode: function)
    copies, copy_all = [], static_state.copy_all
    monkeypatch.setattr(static_state, "copy_all", lambda *a: copies.append(1) or copy_all(*a))
    ours, prompt = pair(architecture, "cpu")[0], draw("cpu", 1, 2)
    ours.generate(prompt, 4)
    assert len(copies) == 1
    copies.clear()
    ours.__class__ = type("Subclass", (type(ours),), {"__module__": __name__})
    ours.generate(prompt, 4)
    assert len(copies) >= 3  # one for each step


def test_an_override_may_keep_the_states_that_generate_passes_it(prizma):
    ours, _, tokens = prizma
    seen, step = [], ours.step
    ours.step = lambda ids, state: seen.append((state, copy.deepcopy(state))) or step(ids, state)
    ours.generate(tokens, 5)
    assert_equal(*zip(*seen, strict=True))


def test_threads_do_not_share_buffers(prizma, device):
    ours, reference, tokens = prizma
    decode(ours, tokens)
    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(3) as pool:
        if device == "cpu":  # the stand-in's results are the process's, and a CUDA graph's are not
            patch.setattr(engine, "compiled", lambda function, mode: function)
        prompts = [(tokens + shift) % 11 for shift in range(6)]
        found = list(pool.map(lambda prompt: decode(ours, prompt), prompts))
    assert_same(found, [decode(reference, prompt) for prompt in prompts])


def test_graphs_follow_the_weights_and_serve_any_caller(prizma):
    ours, reference, tokens = prizma
    with torch.inference_mode():
        decode(ours, tokens.clone())
    for model in (ours, reference):
        model.blocks[0].W_o.weight.data.mul_(2)
        model.blocks[1].W_o.weight.data = -model.blocks[1].W_o.weight.data
    for model in (ours, copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))):
        assert_same(decode(model, tokens.int()), decode(reference, tokens))
    assert graphs() == 1


@pytest.mark.parametrize("change", [lora, pruned_and_trained, weight_norm, hook])
def test_a_layer_changed_after_compiling_gives_the_references_logits(change, prizma):
    ours, reference, tokens = prizma
    before = decode(ours, tokens), ours(tokens)
    for model in (ours, reference):
        change(model, "blocks.1.W_o")
    after = decode(ours, tokens), ours(tokens)
    assert not torch.allclose(before[1], after[1])
    assert_same(after, (decode(reference, tokens), reference(tokens)))


def test_gradients_reach_a_hook_and_a_single_token(prizma):
    ours, _, tokens = prizma
    assert ours.extend(tokens[:, :1], ours.init_state(2))[0].grad_fn
    seen = []
    ours.blocks[0].mlp.register_full_backward_hook(lambda *_: seen.append(1))
    ours(tokens).sum().backward()
    assert seen == [1]
    assert not graphs()


def test_a_state_of_another_shape_is_refused(prizma):
    ours, _, tokens = prizma
    state = decode(ours, tokens)[1]
    short = state.blocks[1]._replace(keys=state.blocks[1].keys[:1])
    with pytest.raises(ValueError, match="its tensors disagree"):
        ours.step(tokens[:, :1], state._replace(blocks=(state.blocks[0], short)))


@pytest.mark.parametrize("moved", [False, True])
def test_buffers_are_bounded_and_go_when_their_model_goes_or_moves(moved, device, monkeypatch):
    monkeypatch.setattr(static_state, "MOST_SPARE", 2)
    ours = pair("prizma", device)[0]
    for rows in (2, 3, 4):
        decode(ours, draw(device, rows, 1))
    buffers = [weakref.ref(it.buffers[0]) for it in static_state._SPARE[ours].values()]
    assert [len(each()) for each in buffers] == [3, 4]
    ours = ours.cpu() if moved else None
    gc.collect()
    assert not any(each() is not None for each in buffers)


def test_the_cpu_has_kernels_unless_it_is_told_otherwise():
    model, before = models.pair("prizma")[0], graphs()
    decode(model, TOKENS)
    assert graphs() == before
    with pytest.raises(ValueError, match=r"'torch.compile'.*not 'inductor'"):
        model.use_engine("inductor")
