"""Only a deliberate decline counts as one, and any decline leaves its clause inconclusive."""

import pytest

from tests.graded import result_for
from tests.user import CAUSAL, OUTPUT, only, scan_adapter

GRADIENTS, VIEWS = "prizma.delta-scan.gradients", "prizma.delta-scan.views"
TORCH_SCAN = """
import torch
from seqconform.impls.reference import OPERATIONS as RIGHT

class Misspelt(torch.nn.Module):
    def foward(self, x):
        return x

class NoBackward(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x.clone())

def scan(q, k, v, beta, alpha, state):
    out, state = RIGHT["prizma.delta_scan"](q, k, v, beta, alpha, state)
    {body}
    return out, state

FRAMEWORK, OPERATIONS = "torch", {{"prizma.delta_scan": scan}}
"""


@pytest.fixture
def graded(user, monkeypatch):
    monkeypatch.syspath_prepend(user.folder)  # so that the adapter's own entries are undone

    def grade(body, clause, declarations=""):
        user.write("adapter.py", TORCH_SCAN.format(body=body) + declarations)
        return result_for("adapter.py", clause, profile="quick")

    return grade


@pytest.mark.parametrize(
    ("body", "clause", "cause"),
    [
        ("out = out.exp(); out -= 1", GRADIENTS, "inplace operation"),
        ("out = torch.from_numpy(out.numpy())", GRADIENTS, "GRADIENTS = False"),
        ("torch.add(out, 0, out=torch.empty_like(out))", GRADIENTS, "out="),
        ("out = NoBackward.apply(out)", GRADIENTS, "no decline"),
        ("out = Misspelt()(out)", OUTPUT, '"forward"'),
        ("out = Misspelt()(out)", VIEWS, '"forward"'),
        ("out.to_sparse().softmax(0)", OUTPUT, "no decline"),
        ("import numbers; numbers.Real.__float__(None)", OUTPUT, "no decline"),
    ],
)
def test_broken_code_is_an_error(graded, body, clause, cause):
    result = graded(body, clause)
    assert (result.status, result.declined) == ("error", 0)
    assert cause in result.message


@pytest.mark.parametrize(
    ("body", "clause"),
    [
        ("if q.shape[2] > 200: raise NotImplementedError", OUTPUT),
        ("raise NotImplementedError", OUTPUT),
        ("if q.requires_grad: raise NotImplementedError", GRADIENTS),
        ("if q.requires_grad and q.shape[2] > 1: raise NotImplementedError", GRADIENTS),
        ("out, state = out.detach(), state.detach()", GRADIENTS),
        ("assert state is not None and k.is_contiguous()", VIEWS),
    ],
)
def test_a_decline_is_counted_and_is_red(graded, body, clause):
    result = graded(body, clause)
    assert (result.status, result.doubt, result.red) == ("not_offered", "inconclusive", True)
    assert result.declined > 0


def test_code_for_inference_says_so_and_declines_nothing(graded):
    result = graded("out = torch.from_numpy(out.numpy())", GRADIENTS, "GRADIENTS = False")
    assert (result.outcome, result.declined) == ("not_offered", 0)


def test_strict_accepts_a_framework_without_gradients(user):
    ran = user.grade(scan_adapter(), "--strict", "--profile=quick", *only(CAUSAL, GRADIENTS))
    assert (ran.status, ran.statuses(CAUSAL, GRADIENTS)) == (0, ["pass", "not_offered"])


def test_an_extend_that_announces_an_update_in_place_may_make_one(user):
    """Its `step` returns a new state, so the clause is graded."""
    source = """
from seqconform.impls import reference

class Model:
    def __init__(self, *arguments):
        self.right = reference.OPERATIONS["prizma.model"](*arguments)
        self.forward = self.right.forward

    def init_state(self, batch):
        return [self.right.init_state(batch)]

    def step(self, tokens, state):
        logits, new = self.right.step(tokens, state[0])
        return logits, [new]

    def extend(self, tokens, state):
        logits, state[0] = self.right.extend(tokens, state[0])
        return logits, state

FRAMEWORK, OPERATIONS = "torch", {"prizma.model": Model}
"""
    clause = "prizma.model.state-reuse"
    assert user.grade(source, *only(clause)).statuses(clause) == ["pass"]
    unannounced = source.replace("return logits, state\n", "return logits, [state[0]]\n")
    assert user.grade(unannounced, *only(clause)).statuses(clause) == ["fail"]
