"""The three models pass as `lm`, with weights of their own: so can a port that loads none."""

from types import SimpleNamespace

import pytest
import torch

from seqconform.conformance.thretnet.weights import model_weights
from seqconform.models import PrismeLM, PrizmaLM, ThRetNetConfig, ThRetNetLM
from tests.lm.grading import graded, outcomes

TINY_PRISME = {"vocab": 50, "d_model": 16, "n_layers": 2, "n_heads": 2, "n_kv_heads": 1}
TINY_PRISME |= {"head_dim": 8, "d_ff": 32, "workspace_width": 8, "workspace_heads": 2}
TINY_PRISME |= {"workspace_ff": 16, "max_budget": 2}
USES = ("forward.causal", "forward.batch", "cache.step", "cache.split", "cache.left-padded")
USES += ("cache.reorder", "cache.fork")


class Recurrent(ThRetNetLM):
    """The guide's adapter: the parallel form differs by design, so the recurrent one is judged."""

    def forward(self, tokens):
        return self.extend(tokens, self.init_state(len(tokens)))[0]

    def row_limits(self):
        return {"avoid": [self.config.eor], "window": 3, "longest": 4}


def with_telling_weights(model_type):
    """A fresh ThRetNet is chaotic. On these weights it is not, and its two forms differ."""
    config = ThRetNetConfig().model_dump()
    weights = model_weights(config, 0)
    return model_type.from_weights(config, {n: torch.tensor(x).float() for n, x in weights.items()})


def adapter(build, *arguments):
    def adapter_for():
        model = build(*arguments)
        return SimpleNamespace(FRAMEWORK="torch", OPERATIONS={"lm.model": lambda: model})

    return SimpleNamespace(adapter_for=adapter_for)


prisme = adapter(PrismeLM.from_seed, TINY_PRISME, 0)
prizma = adapter(PrizmaLM.from_seed, {"d_model": 16}, 0)
thretnet = adapter(with_telling_weights, Recurrent)
thretnet_in_two_forms = adapter(
    with_telling_weights, type("Both", (Recurrent,), {"forward": ThRetNetLM.forward})
)


@pytest.mark.parametrize("name", ["prisme", "prizma"])
def test_a_model_agrees_with_itself(name):
    assert outcomes(f"{__name__}:{name}", *USES) == dict.fromkeys(USES, "pass")


def test_thretnet_agrees_with_itself_in_its_recurrent_form():
    uses = ("cache.step", "cache.split")
    assert outcomes(f"{__name__}:thretnet", *uses) == dict.fromkeys(uses, "pass")


def test_thretnets_two_forms_differ():
    (result,) = graded(f"{__name__}:thretnet_in_two_forms", "cache.step").values()
    assert result.status == "fail" and "a logit that `step` gave" in result.message
