"""The checks of a server's calls: what they excuse, what they replay, and what a plug-in gets."""

import contextlib
import shlex

import pytest

from seqconform.conformance.adapters.adapter import Adapter
from seqconform.conformance.adapters.in_process import InProcess
from seqconform.conformance.core.plan import Plan
from seqconform.conformance.running.clause import grade_clause
from seqconform.conformance.suites.catalog import Catalog
from tests.graded import result_for
from tests.user import only

SERVING = "prizma.conv.serving"
CONV = """
import threading, torch
from seqconform.impls.reference import OPERATIONS as RIGHT

scratch = {{}}
def conv(x, *others):
    {body}
    return RIGHT["prizma.causal_conv"](x, *others)

FRAMEWORK, OPERATIONS = "torch", {{"prizma.causal_conv": conv}}
"""
SHARED_SCRATCH = "scratch['x'] = x; x.clone(); x = scratch['x']"
ON_THE_MAIN_THREAD = "assert threading.current_thread() is threading.main_thread()"


@pytest.mark.parametrize(
    ("body", "declared", "status", "said"),
    [
        (SHARED_SCRATCH, "", "pass", ""),
        (SHARED_SCRATCH, "THREAD_SAFE = True", "fail", "while another thread makes other calls"),
        (ON_THE_MAIN_THREAD, "", "pass", ""),
        ("x._version", "", "error", "under torch.inference_mode"),
        ("x = x * (1 + x.storage_offset())", "VIEWS = False", "pass", ""),
        ("x = x * (1 + x.storage_offset())", "", "fail", "one element into their storage"),
    ],
)
def test_only_what_code_owes_is_demanded(user, request, body, declared, status, said):
    name = f"conv_{request.node.callspec.indices['body']}.py"
    result = result_for(user.write(name, CONV.format(body=body) + declared), SERVING)
    assert (result.status, said in result.message) == (status, True)


def test_a_failure_replays_from_its_case(user):
    mutant, clause = "evidence.mutants:prizma_conv_cached_by_sums", only(SERVING)
    ran = user.call("grade", mutant, f"--out={user.folder / 'out'}", *clause)
    (case,) = (x for x in shlex.split(ran.results[SERVING]["reproduce"][0]) if "safetensors" in x)
    replayed = user.call("replay", case, mutant)
    assert (replayed.status, "after a call that differs only by" in replayed.printed) == (1, True)


SUMS = """
import numpy as np, seqconform as sc
from seqconform.spec.language_model import model_operation

MODEL = model_operation("sums")
CLAUSES = [sc.Section("sums", "All").stated("model.output", "Embeddings add up.", MODEL)]
SPEC = sc.Spec(name="sums", title="Sums", operations=[MODEL], clauses=CLAUSES)

@sc.part_cases
def cases(pick, rng):
    shape = pick(sc.sizes("B", [2])), pick(sc.lengths(9))
    return {"tokens": rng.integers(7, size=shape), "table": sc.normal(rng, (7, 7))}

@sc.check("sums.model.output", cases(), examples=2)
def output(trial, inputs):
    found = trial.model({}, {"table": inputs["table"]}).forward(inputs["tokens"])
    sums = sc.Oracle(lambda table: table[inputs["tokens"]].cumsum(1), inputs["table"])
    trial.close("logits", found, sums)
"""
SUMS_MODEL = """
import numpy as np

class Model:
    def __init__(self, config, weights):
        self.table = weights["table"]
    def forward(self, tokens):
        return self.table[tokens].cumsum(1)
    def init_state(self, batch):
        return np.zeros((batch, 1, 7), "f")
    def extend(self, tokens, state):
        logits = state + self.forward(tokens)
        return logits, logits[:, -1:].copy()
    step = extend
    def select(self, state, rows):
        return state[rows]

FRAMEWORK, OPERATIONS = "numpy", {"sums.model": Model}
"""


BY_A_PRODUCT = "np.tensordot(np.eye(len(state), dtype='f')[rows], state, 1)"


@pytest.mark.parametrize(
    ("name", "right", "wrong", "clause", "status"),
    [
        ("sums_right", "", "", "serving", "pass"),
        ("sums_apart", "", "", "neighbours", "pass"),
        ("sums_sorting", "state[rows]", "state[np.sort(rows)]", "serving", "fail"),
        ("sums_mixing", "state[rows]", BY_A_PRODUCT, "neighbours", "fail"),
    ],
)
def test_a_plug_ins_language_model_is_served(user, name, right, wrong, clause, status):
    catalog = Catalog([str(user.write("sums.py", SUMS))])
    plan = Plan(target=str(user.write(f"{name}.py", SUMS_MODEL.replace(right, wrong))))
    with contextlib.closing(Adapter(plan, InProcess, catalog)) as adapter:
        graded = catalog.suite("sums"), catalog.clauses[f"sums.model.{clause}"]
        assert grade_clause(adapter, *graded, explain=False).result.status == status
