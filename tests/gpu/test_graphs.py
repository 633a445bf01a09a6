"""Graph decoding against the reference: on a GPU, and on the CPU through a stand-in for capture."""

import copy
import gc
import weakref

import pytest
import torch
from impls.compiled.cuda_prisme import GraphedPrismeLM
from impls.compiled.cuda_prizma import GraphedPrizmaLM
from impls.compiled.cuda_thretnet import GraphedThRetNetLM
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from impls import compiled
from impls import reference as eager
from impls.compiled import cuda, cuda_prisme, cuda_prizma
from impls.reference.prisme.model import PrismeLM
from impls.reference.prizma import Kernels, PrizmaLM
from impls.reference.thretnet.model import ThRetNetLM
from spec.prisme.actions import STOP

aten = torch.ops.aten
TRITON_TWIN = cuda_prizma._twin_type
PRIZMA = {"vocab": 11, "d_model": 12, "n_heads": 3, "window": 3, "gated": True}
PRISME = {"vocab": 11, "d_model": 8, "n_layers": 2, "n_heads": 4, "n_kv_heads": 2, "head_dim": 2}
PRISME |= {"d_ff": 7, "workspace_width": 6, "workspace_heads": 2, "workspace_ff": 5}


class Recording(TorchDispatchMode):
    """Like a CUDA graph: it replays operators on fixed memory, and no Python runs again."""

    def __init__(self):
        super().__init__()
        self.operators = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        reads_values = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
        if operator is aten.index.Tensor:  # only a mask makes its shape depend on values
            needs_host = any(each is not None and each.dtype == torch.bool for each in args[1])
        else:
            needs_host = reads_values & set(operator.tags) or operator is aten.lift_fresh.default
        if needs_host:
            raise RuntimeError(f"a capture forbids {operator}")
        result = operator(*args, **kwargs or {})
        if not operator.is_view:
            self.operators.append((operator, args, kwargs or {}, result))
        return result

    def replay(self):
        for operator, args, kwargs, result in self.operators:
            fresh = tree_leaves(operator(*args, **kwargs))
            for buffer, values in zip(tree_leaves(result), fresh, strict=True):
                if isinstance(buffer, torch.Tensor):
                    buffer.copy_(values)


def record(run, device):
    run()
    with Recording() as recording:
        results = run()
    return recording.replay, results


@pytest.fixture
def captures(device, monkeypatch):
    """One entry for each capture."""
    if device == "cpu":
        monkeypatch.setattr(cuda, "_can_capture_on", lambda device: True)
        monkeypatch.setattr(cuda, "_current_stream", lambda device: None)
        monkeypatch.setattr(cuda_prizma, "_twin_type", lambda: cuda_prizma._Twin)
    made, capture = [], record if device == "cpu" else cuda._capture
    monkeypatch.setattr(cuda, "_capture", lambda *args: made.append(None) or capture(*args))
    return made


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return request.param


def pair(graphed_type, reference_type, config, device, noise=0.3):
    """Noise wakes the paths that are silent at initialisation."""
    reference = reference_type.from_seed(config, 0)
    torch.manual_seed(0)
    for parameter in reference.parameters():
        parameter.data += noise * torch.randn_like(parameter)
    reference.to(device)
    return graphed_type.from_weights(config, reference.state_dict()), reference


def decode(model, tokens, state=None):
    state = state or model.init_state(len(tokens))
    logits = []
    for token in tokens.split(1, dim=1):
        scores, state = model.step(token, state)
        logits.append(scores)
    return torch.cat(logits, 1), state


def draw(device, *shape):
    return torch.randint(11, shape, generator=torch.Generator().manual_seed(1)).to(device)


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        {"rope": True, "learned_pos": True, "out_gate": True, "state_norm": True},
        {"surprise_gate": True, "decoupled_gate": True, "feat_map": "quad2_lowrank"},
        {"n_delta": 2, "short_conv": 0, "window": 1, "precision_gate": "uniform"},
        {"write_mode": "additive", "use_window": False, "window": 99, "feat_map": "quad2"},
        {"use_workspace": False, "route_readout": False},
    ],
)
def test_prizma_decodes_every_position_with_one_graph(options, device, captures):
    graphed, reference = pair(GraphedPrizmaLM, PrizmaLM, PRIZMA | options, device)
    tokens = draw(device, 2, 8)
    assert_close(decode(graphed, tokens), decode(reference, tokens))
    assert len(captures) == 1


@pytest.mark.parametrize("budget", [0, 3])
def test_prisme_decodes_across_capacities(budget, device, captures, monkeypatch):
    monkeypatch.setattr(cuda_prisme, "SMALLEST_CAPACITY", 4)
    graphed, reference = pair(GraphedPrismeLM, PrismeLM, PRISME | {"max_budget": budget}, device)
    tokens = draw(device, 3, 12)
    if budget:  # stop about half of the time
        first_values = reference.forward_traced(tokens)[2][..., 0]
        for model in (graphed, reference):
            model.controller.heads.bias.data[0] -= first_values.detach().quantile(0.6)
    state, traced = graphed.init_state(3), []
    for token in tokens.split(1, dim=1):
        with torch.no_grad():
            *results, state = graphed.extend_traced(token, state)
        traced.append(results)
    expected = reference.forward_traced(tokens)
    assert_close([torch.cat(each, 1) for each in zip(*traced, strict=True)], list(expected))
    assert_close(graphed.extend(tokens, state)[0], reference(tokens.repeat(1, 2))[:, 12:])
    if budget:
        assert {0, budget} <= set((expected[1] != STOP).sum(-1).flatten().tolist())
    else:
        assert len(captures) == 4  # capacities 4, 8 and 16, and the head


def test_thretnet_decodes_rows_in_different_regions(device, captures):
    graphed, reference = pair(GraphedThRetNetLM, ThRetNetLM, {"vocab": 11}, device, noise=0.02)
    tokens = torch.tensor([[3, 5, 0, 4, 0, 6, 7], [2, 1, 6, 0, 9, 8, 4]], device=device)
    ours, theirs = decode(graphed, tokens), decode(reference, tokens)
    assert_close(ours, theirs)
    assert len(captures) == 4  # prompt; with reasoning; reasoning; with finalization
    live = torch.tensor([False, True], device=device)
    with torch.no_grad():
        last = tokens[:, -1:]
        assert_close(
            graphed.step_live(last, ours[1], live), reference.step_live(last, theirs[1], live)
        )


@pytest.mark.parametrize(
    ("architecture", "config"),
    [
        ("prizma", PRIZMA | {"feat_map": "quad2"}),
        ("prizma", PRIZMA | {"surprise_gate": True}),
        ("prizma", PRIZMA | {"n_delta": 2}),
        ("prisme", PRISME | {"max_budget": 2, "cost_weight": 0.0}),
        ("thretnet", {"vocab": 12, "eor": 11}),
    ],
)
def test_compiled_takes_the_gpu_route(architecture, config, device, captures, monkeypatch):
    pytest.importorskip("triton")
    from impls.compiled.prizma.gpu import kernels

    builders = (each.OPERATIONS[f"{architecture}.model"] for each in (compiled, eager))
    noise = 0.02 if architecture == "thretnet" else 0.3
    ours, reference = pair(*(build.__self__ for build in builders), config, device, noise)
    scans, scan = [], kernels.fused_scan
    if device == "cpu":
        monkeypatch.setattr(cuda_prizma, "_twin_type", TRITON_TWIN)
        # The native kernels refuse a tensor that denies being on the CPU.
        monkeypatch.setattr(torch.Tensor, "is_cpu", False, raising=False)
        monkeypatch.setattr(torch.Tensor, "is_cuda", True, raising=False)

        def scan(*tensors, error_gated=False):
            return (Kernels().error_gated_scan if error_gated else Kernels().scan)(*tensors)

    monkeypatch.setattr(kernels, "fused_scan", lambda *a, **k: scans.append(None) or scan(*a, **k))
    tokens = draw(device, 2, 4)
    assert_close(ours(tokens), reference(tokens))
    assert bool(scans) == (architecture == "prizma")
    with torch.no_grad():
        states = [model.extend(tokens, model.init_state(2))[1] for model in (ours, reference)]
    assert_close(
        decode(ours, tokens[:, :2], states[0])[0], decode(reference, tokens[:, :2], states[1])[0]
    )
    assert captures


@pytest.mark.parametrize(
    ("graphed_type", "reference_type", "config", "noise"),
    [
        (GraphedPrizmaLM, PrizmaLM, PRIZMA, 0.3),
        (GraphedPrismeLM, PrismeLM, PRISME | {"max_budget": 2, "cost_weight": 0.0}, 0.3),
        (GraphedThRetNetLM, ThRetNetLM, {"vocab": 12, "eor": 11}, 0.02),
    ],
)
def test_padded_and_selected_rows_decode_as_they_do_alone(
    graphed_type, reference_type, config, noise, device, captures
):
    graphed, reference = pair(graphed_type, reference_type, config, device, noise)
    if reference_type is ThRetNetLM:  # in float32, its rounding depends too much on the batch
        graphed, reference = graphed.double(), reference.double()
    tokens, lengths, rows = draw(device, 3, 6), [4, 1, 3], [2, 1, 0, 1]
    mask = torch.arange(4, device=device) < torch.tensor(lengths, device=device)[:, None]
    with torch.no_grad():
        state = graphed.extend_padded(tokens[:, :4], mask, graphed.init_state(3))[1]
    logits = decode(graphed, tokens[rows, 4:], graphed.select(state, torch.tensor(rows)))[0]
    for scores, row in zip(logits, rows, strict=True):
        whole = torch.cat([tokens[row, : lengths[row]], tokens[row, 4:]])
        assert_close(scores, decode(reference, whole[None])[0][0, -2:])
    assert captures


@pytest.fixture
def prizma(device, captures):
    return *pair(GraphedPrizmaLM, PrizmaLM, PRIZMA, device), draw(device, 2, 5)


def test_later_steps_leave_states_and_logits_alone(prizma):
    graphed, _, tokens = prizma
    state = decode(graphed, tokens)[1]
    first = graphed.step(tokens[:, :1], state)
    kept = copy.deepcopy((state, first))
    decode(graphed, tokens.flip(0), state)
    torch.testing.assert_close((state, first), kept, rtol=0, atol=0)
    torch.testing.assert_close(graphed.step(tokens[:, :1], state), first, rtol=0, atol=0)


def test_graphs_follow_the_weights(prizma, captures):
    graphed, reference, tokens = prizma
    decode(graphed, tokens)
    for model in (graphed, reference):
        model.blocks[0].W_o.weight.data.mul_(2)
    assert_close(decode(graphed, tokens), decode(reference, tokens))
    assert len(captures) == 1
    for model in (graphed, reference):
        model.blocks[1].W_o.weight.data = -model.blocks[1].W_o.weight.data
    assert_close(decode(graphed, tokens), decode(reference, tokens))
    assert len(captures) == 2


def test_a_graph_from_inference_mode_works_outside_it(prizma):
    graphed, reference, tokens = prizma
    with torch.inference_mode():
        decode(graphed, tokens)
    assert_close(decode(graphed, tokens), decode(reference, tokens))


def test_a_step_that_needs_gradients_is_not_replayed(prizma, captures):
    graphed, _, tokens = prizma
    assert graphed.extend(tokens[:, :1], graphed.extend(tokens, graphed.init_state(2))[1])[
        0
    ].grad_fn
    assert not captures


def test_the_least_recent_graph_makes_room(prizma, captures, monkeypatch):
    monkeypatch.setattr(cuda, "MOST_GRAPHS", 2)
    graphed, _, tokens = prizma
    for batch in (1, 2, 1, 3, 1, 2):
        decode(graphed, tokens[:1].expand(batch, -1))
    assert len(captures) == 4


@pytest.mark.parametrize("moved", [False, True])
def test_graphs_go_when_their_model_goes_or_moves(moved, device, captures):
    graphed, _ = pair(GraphedPrizmaLM, PrizmaLM, PRIZMA, device)
    decode(graphed, draw(device, 1, 3))
    graphs = weakref.ref(cuda._GRAPHS[graphed])
    graphed = graphed.cpu() if moved else None
    gc.collect()
    assert graphs() is None


@pytest.mark.parametrize(
    "run", [lambda x: x.sum().item(), lambda x: x[x > 0], lambda x: x.new_tensor([1.0])]
)
def test_the_stand_in_refuses_what_a_capture_does(run):
    x = torch.ones(2)
    with pytest.raises(RuntimeError, match="forbids"):
        record(lambda: run(x), "cpu")
