"""PRISME's drawn cases expose every weight, and the neutral ones hide every reading."""

import numpy as np
import pytest

from seqconform.conformance.numerics.comparator import limit, rms
from seqconform.conformance.numerics.oracle import widened
from seqconform.conformance.prisme.model import ModelOracle
from seqconform.conformance.prisme.model_cases import model_cases
from seqconform.conformance.prisme.parts import BACKBONE, BANK, CONTROLLER, EDIT, READOUT
from seqconform.conformance.suites.suite import built_in_suite
from seqconform.conformance.worker.wire import leaves
from seqconform.spec.prisme.equations import backbone, layers, workspace
from tests.drawn import drawn, limits_moved

ROOM = 4  # a nudged tensor must move a result by this many limits


def cases_of(clause, count):
    return drawn(built_in_suite("prisme").checks[f"prisme.{clause}"].cases, count)


def oracle_of(case):
    return ModelOracle(case["config"], case["weights"], case["tokens"])


def distance(found, expected):
    """In float32's epsilons."""
    return np.abs(found - expected).max() / rms(expected) / 2**-23


def nudged(weights, name):
    """Each value of one tensor moves up or down by a tenth of the tensor's RMS."""
    signs = np.random.default_rng(0).choice([-1, 1], weights[name].shape)
    return widened(weights) | {name: weights[name] + 0.1 * rms(weights[name]) * signs}


@pytest.mark.parametrize(
    ("part", "clause"),
    [
        (BACKBONE, "backbone.layers"),
        (BACKBONE, "backbone.equations"),
        (BANK, "bank.projections"),
        (EDIT, "editor.blocks"),
        (EDIT, "editor.equations"),
        (CONTROLLER, "controller.heads"),
        (READOUT, "readout.formula"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_weight_of_a_part_moves_its_results(part, clause):
    moved = {}
    for inputs in (case["inputs"] for case in cases_of(clause, 5)):
        before = part.oracle(inputs).map(leaves)
        for name in inputs["weights"]:
            if moved.get(name, 0) < ROOM:
                after = leaves(part.oracle(inputs, weights=nudged(inputs["weights"], name)).exact)
                moved[name] = max(limits_moved(x, before[i]) for i, x in enumerate(after))
    a_reading = ["editor.ctx_proj.bias"] * (clause == "editor.blocks")  # so this clause zeroes it
    assert [name for name in moved if not moved[name] >= ROOM] == a_reading


def test_each_weight_moves_the_model():
    """With the trace held, the controller's weights show in Q and all others in the logits."""
    for case in drawn(model_cases(shapes=((2, 5),), budgets=(3,)), 3):
        oracle = oracle_of(case)
        before, along = oracle.greedy, oracle.along()
        for name in oracle.weights:
            after = oracle.following(before.actions, nudged(oracle.weights, name))
            if name.startswith("controller."):
                moved = np.abs(after.chosen_values - before.chosen_values).max()
                assert moved > ROOM * limit(along[1]), name
            else:
                assert limits_moved(after.logits, along[0]) > ROOM, name


def test_drawn_models_take_every_action_and_stop_at_every_depth():
    runs = [oracle_of(case).greedy for case in drawn(model_cases(budgets=(8,)), 20)]
    assert {action for run in runs for action in run.actions.flat} == set(range(25))
    assert {depth for run in runs for depth in run.depths.flat} == set(range(9))
    assert all(len(np.unique(run.depths)) > 1 for run in runs if run.depths.size > 2)


def read_otherwise(monkeypatch):
    """Make the oracle another faithful reading of the document."""
    ours, our_dense = backbone.rotate, workspace.dense

    def neighbours(x):
        return ours(np.concatenate([x[..., ::2], x[..., 1::2]], axis=-1))

    def dense(weights, name, x):
        return our_dense(weights, name, x) * (3 if name == "controller.in_proj" else 1)

    monkeypatch.setattr(backbone, "rotate", neighbours)
    monkeypatch.setattr(layers, "RMS_EPSILON", 1e-5)
    monkeypatch.setattr(workspace, "CLIP_EPSILON", 1e-8)
    monkeypatch.setattr(workspace, "dense", dense)
    monkeypatch.setattr(
        workspace, "action_cost", lambda config, size, position: size + 0 * position
    )
    monkeypatch.setattr(workspace, "progress", lambda config, step: [step + 1.0, 0.3])


def outputs(part, case):
    if part is None:
        return oracle_of(case).greedy.logits
    return leaves(part.oracle(case["inputs"]).exact)[0]


@pytest.mark.parametrize(
    ("part", "stated", "reading"),
    [
        (BACKBONE, "backbone.layers", "backbone.rotary-pairs"),
        (BACKBONE, "backbone.tied", "backbone.norm-epsilon"),
        (BANK, "bank.projections", "bank.norm-epsilon"),
        (EDIT, "editor.blocks", "editor.progress"),
        (EDIT, "editor.clip", "editor.equations"),
        (CONTROLLER, "controller.action-features", "controller.heads"),
        (None, "model.correction", "model.equations"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_reading_shows_in_reading_clauses_only(part, stated, reading, monkeypatch):
    cases = {clause: cases_of(clause, 5) for clause in (stated, reading)}
    ours = {clause: [outputs(part, case) for case in cases[clause]] for clause in cases}
    read_otherwise(monkeypatch)
    apart = {
        clause: max(
            distance(outputs(part, case), expected)
            for case, expected in zip(cases[clause], ours[clause], strict=True)
            if expected.any()
        )
        for clause in cases
    }
    assert apart[stated] < 8
    assert apart[reading] > 10_000
