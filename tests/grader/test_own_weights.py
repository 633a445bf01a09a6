"""A model that cannot load our weights is graded on the clauses that need none."""

import pytest

from evidence import mutants
from seqconform.conformance.adapters.process import WorkerProcess
from seqconform.conformance.core.specs import Specs
from tests.graded import result_for
from tests.user import only

ADAPTER = """
import evidence.mutants, seqconform.impls.reference

def with_own_weights(spec, build):
    init = seqconform.impls.reference.OPERATIONS[f"{{spec}}.init"]

    def model(config, weights):
        assert not weights
        return build(config, init(config, 0))

    return model

FRAMEWORK, LOADS_WEIGHTS = "torch", False
OPERATIONS = {{"{spec}.model": with_own_weights("{spec}", {source}.OPERATIONS["{spec}.model"])}}
"""


def unshrunk(user, source, clause):
    return result_for(user.write("adapter.py", source), clause, host=WorkerProcess)


@pytest.mark.parametrize("spec", ["prisme", "prizma", "thretnet"])
@pytest.mark.slow
def test_a_freshly_initialised_model_passes(user, spec):
    """ThRetNet is then chaotic: another batch size alone can move its logits by several percent."""
    clauses = (f"{spec}.model.{name}" for name in ("causal", "batch", "rows", "extend"))
    options = [each for each in only(*clauses) if each.partition("=")[2] in Specs().clauses]
    ran = user.grade(ADAPTER.format(spec=spec, source="seqconform.impls.reference"), *options)
    assert ran.status == 0
    assert ran.statuses(f"{spec}.model.causal") == ["pass"]


def test_such_a_model_is_not_said_to_conform(user):
    source = ADAPTER.format(spec="prisme", source="seqconform.impls.reference")
    clauses = only("prisme.model.causal", "prisme.model.correction")
    ran = user.grade(source, *clauses)
    assert ran.status == 0
    assert "Against the document alone, unverified" in ran.printed
    assert user.grade(source, *clauses, "--strict").status == 1


@pytest.mark.parametrize(
    ("clause", "leak"),
    [
        ("causal", "F.pad(logits[:, 1:], (0, 0, 0, 1))"),
        ("batch", "logits.roll(1, 0) - logits"),
    ],
)
@pytest.mark.slow
def test_a_small_leak_needs_no_room_for_chaos(user, clause, leak):
    source = f"""{ADAPTER.format(spec="thretnet", source="seqconform.impls.reference")}
from torch.nn import functional as F
from seqconform.impls.reference.thretnet.model import ThRetNetLM

def forward(self, tokens, true=ThRetNetLM.forward):
    logits = true(self, tokens)
    return logits + 0.002 * ({leak})

ThRetNetLM.forward = forward
"""
    result = unshrunk(user, source, f"thretnet.model.{clause}")
    assert result.status == "fail"
    assert "words" in result.message


@pytest.mark.parametrize(
    "name", ["thretnet_mass_sees_the_future", "thretnet_extend_counts_one_eor"]
)
@pytest.mark.slow
def test_a_fault_still_shows_through_the_chaos(user, name):
    (clause,) = getattr(mutants, name).breaks
    source = ADAPTER.format(spec="thretnet", source=f"evidence.mutants.{name}")
    assert unshrunk(user, source, clause).status == "fail"
