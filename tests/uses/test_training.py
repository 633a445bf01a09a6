"""The training clauses pass right code of every make, and their failures can be replayed."""

import itertools
import sys
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import strategies as st
from torch import nn
from torch.utils.checkpoint import checkpoint

from evidence.mutants.tools import mutate
from evidence.mutants.training.kernels import Recomputing
from seqconform.conformance.adapters.adapter import Adapter
from seqconform.conformance.adapters.in_process import InProcess
from seqconform.conformance.checks.check import Check
from seqconform.conformance.core.plan import Plan
from seqconform.conformance.running.clause import grade_clause
from seqconform.conformance.suites.suite import built_in_suite
from seqconform.conformance.uses import changed_weights
from seqconform.conformance.uses.frozen_sets import frozen_sets
from seqconform.conformance.uses.subject import Subject
from seqconform.conformance.worker import training
from seqconform.conformance.worker.conversion import Converter
from seqconform.conformance.worker.frameworks import Torch
from seqconform.conformance.worker.training import Loop
from seqconform.conformance.worker.weight_changes import WEIGHT_CHANGES
from seqconform.impls import reference
from seqconform.models import PrizmaConfig, PrizmaLM
from seqconform.spec.prizma.operations import MODEL
from tests.graded import result_for
from tests.test_docs import blocks

NORM, WINDOW = "thretnet.head_norm", "prizma.window_attention"
NORM_TRAINING = "thretnet.head-norm.training"
CHUNKED, CHANGED = "prizma.model.chunked-training", "prizma.model.changed-weights"


@pytest.fixture
def graded(monkeypatch):
    def grade(clause, operations, framework="torch", **declarations):
        module = ModuleType("trained_adapter")
        vars(module).update(FRAMEWORK=framework, OPERATIONS=operations, **declarations)
        monkeypatch.setitem(sys.modules, module.__name__, module)
        return result_for(module.__name__, clause, profile="quick")

    return grade


def test_the_kernel_that_the_mutants_alter_is_right(graded):
    assert graded("prizma.window.training", {WINDOW: Recomputing(WINDOW)}).status == "pass"


def test_a_backward_function_gets_the_scenarios_that_need_no_autograd(graded):
    manual = {}
    exec(next(x for x in blocks("docs/guides/kernel.md", "python") if "BACKWARD" in x), manual)

    def clipped(read, d_out):
        return manual["head_norm_backward"](read, np.clip(d_out, -1e6, 1e6))

    right = graded(NORM_TRAINING, manual["OPERATIONS"], "numpy", BACKWARD=manual["BACKWARD"])
    wrong = graded(NORM_TRAINING, manual["OPERATIONS"], "numpy", BACKWARD={NORM: clipped})
    assert (right.status, wrong.status) == ("pass", "fail")


@pytest.mark.parametrize(
    ("disturb", "said"),
    [
        (lambda: torch.set_float32_matmul_precision("high"), "float32 products at high"),
        (lambda: torch.rand(1), "drew from torch's global generator"),
    ],
)
def test_a_changed_setting_fails_though_an_earlier_call_has_made_it(graded, disturb, said):
    def norm(read):
        disturb()
        return reference.OPERATIONS[NORM](read)

    result = graded(NORM_TRAINING, {NORM: norm})
    assert (result.status, said in result.message) == ("fail", True)
    assert torch.get_float32_matmul_precision() == "highest"


def test_an_extend_for_inference_is_skipped_in_plain_sight(graded):
    result = graded(CHUNKED, mutate(PrizmaLM, extend=torch.no_grad()(PrizmaLM.extend)))
    assert (result.outcome, result.message) == ("not_offered", "its `extend` gives no gradients")


def test_an_adapters_own_references_and_dropout_are_no_faults(graded):
    def build(config, weights):
        module, dropout = PrizmaLM.from_weights(config, weights), nn.Dropout(0.5).eval()
        tensors = module.trainable()
        return SimpleNamespace(
            dropout=dropout,
            forward=lambda tokens: dropout(module(tokens)),
            init_state=module.init_state,
            step=module.step,
            trainable=lambda: tensors,
        )

    assert graded(CHANGED, {"prizma.model": build}).status == "pass"


def test_a_plug_ins_model_is_graded_on_cases_of_its_own_make():
    def own_check(trial, seed):
        config = PrizmaConfig(vocab=7, d_model=8, n_heads=2, n_layers=1, d_ff=8).model_dump()
        weights = {n: x.numpy() for n, x in PrizmaLM.from_seed(config, seed).state_dict().items()}
        trial.model(config, weights).forward(np.array([[1, 2, 3]]))

    base = Check("prizma.model.updates", st.builds(dict, seed=st.integers(0, 9)), own_check, 1)
    check = changed_weights.of_a_model(Subject(CHANGED, MODEL, base, None))
    targets = ("reference", "evidence.mutants:prizma_model_packing_by_version")
    assert [result_for(x, CHANGED, check=check).status for x in targets] == ["pass", "fail"]


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(3, 3), nn.Linear(3, 3)
        self.second.weight = self.first.weight

    def trainable(self):
        return dict(self.named_parameters())


@pytest.mark.parametrize("change", WEIGHT_CHANGES)
def test_each_change_reaches_a_module_by_its_own_means(change):
    """Where one cannot, the weights are copied in, which would hide that it never ran."""
    model, new = Tied(), np.arange(9, dtype=np.float32).reshape(3, 3)
    loop = Loop(Converter(Torch("float32", "cpu"), "float32"))
    assert loop.alter(model, change, {"first.weight": new}, []) is model
    assert model.second.weight is model.first.weight
    assert model.first.weight.tolist() == new.tolist()


def test_of_any_two_kinds_of_weight_each_trains_while_the_other_is_frozen():
    names = [f"layers.{n}.{kind}" for n in range(2) for kind in "abcdefghijklmnopqrst"]
    variables = dict.fromkeys(names, np.ones((2, 2)))
    sets = frozen_sets(variables, (), np.random.default_rng(0), thorough=False)
    assert len(sets) <= 12
    for one, other in itertools.permutations(names[:20], 2):
        assert any(one in frozen and other not in frozen for frozen in sets)


def test_a_compiled_model_is_not_built_again_for_each_frozen_set():
    graphs = []
    layers = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    compiled = torch.compile(layers, backend=lambda graph, _: graphs.append(graph) or graph)
    weights = dict(layers.named_parameters())
    model = SimpleNamespace(trainable=lambda: weights)
    loop = Loop(Converter(Torch("float32", "cpu"), "float32"))

    def invoke(arguments):
        return [checkpoint(compiled, *arguments, use_reentrant=False)]

    built = []
    for frozen in ([], ["0.weight"], ["0.bias", "1.weight"], list(weights)):
        loop.alter(model, "freeze", {}, frozen)
        number, _, _ = loop.record(invoke, model, {"x": torch.ones(2)}, "plain", (), None)
        (gradients,), _ = loop.backpropagate([(number, [np.ones(2)])], "backward", False, None)
        assert [name for name, each in gradients.items() if each is None] == frozen
        built.append(len(graphs))
    assert built == [1, 1, 1, 2]


def test_a_failure_replays_from_its_saved_case(user):
    wrong, clause = "evidence.mutants:prizma_window_saving_in_a_ring", "prizma.window.training"
    adapter = Adapter(Plan(target=wrong), InProcess)
    suite = built_in_suite("prizma")
    result, saved, _ = grade_clause(adapter, suite, adapter.specs.clauses[clause], shrink=False)
    assert "with other forward passes before the backward one" in result.message
    case = user.write("case.safetensors", saved)
    assert [user.call("replay", case, each).status for each in (wrong, "reference")] == [1, 0]


def test_an_offloaded_tensor_comes_back_with_its_strides():
    saved = torch.arange(24.0).view(4, 6)[1:, ::2].T
    back = training._packed(saved)
    assert (back.stride(), back.tolist()) == (saved.stride(), saved.tolist())
    assert back.data_ptr() != saved.data_ptr()
