"""The verdict against the document: faithful implementations conform, and wrong ones never do.

`nox -s variants` grades each variant on every clause. Here each meets a few plain ones.
"""

import dataclasses

import pytest

import evidence.variants
from evidence.catalog import entries
from evidence.grading import grade
from seqconform.conformance.core.plan import Plan
from seqconform.conformance.core.specs import Specs
from seqconform.spec.clause import DOCUMENTS_OWN
from tests.user import only, scan_adapter

pytestmark = pytest.mark.filterwarnings(
    "ignore::seqconform.spec.prizma.config.IneffectiveOptionWarning"
)

VARIANTS = entries("evidence.variants")
FAITHFUL = [name for name in VARIANTS if "_reads_" in name or "_preallocated_" in name]
# By spec: the clauses on the document that hold a whole equation, or that a choice once failed.
PLAINEST = {
    "gdn": ("gdn.scan.scale",),
    "kda": ("kda.scan.output",),
    "prisme": (
        "*.equations",
        "*.editor.context",
        "*.no-slots",
        "*.cache.requests",
        "*.init.*",
        "*.greedy",
    ),
    "prizma": ("*.window.output", "*.random-surprise", "*.model.step", "*.init.*"),
    "thretnet": ("*.equation", "*.cell.parallel", "*.init.*", "*.model.mlp", "*.regions.split"),
}
UNDECLARED = {
    "thretnet_reads_shared_butterflies_key_and_value": ("*.cell.writ*", "*.fixed-bases"),
    "thretnet_reads_shared_butterflies_values_and_output": ("*.cell.writ*", "*.output-butterfly"),
    "thretnet_reads_biases_none": ("*.fixed-bases", "*.mlp-steps"),
    "thretnet_reads_digit_order_most_significant": ("*.butterfly.equation", "*.butterflies"),
    "thretnet_reads_dct_columns_matrix_corner": ("*.dct",),
    "thretnet_reads_everything_otherwise": ("*.mlp", "*.retention", "*.dct", "*.final-eor"),
    "thretnet_reads_vocabulary_shock_other": ("*.final-eor", "*.fixed-bases"),
    "prisme_reads_everything_otherwise": ("*.backbone.rotary", "*.editor.blocks", "*.model.cost"),
    "prizma_reads_feature_buffers_other": ("*.model.output",),
}


def statuses(name, patterns, bases=None):
    plan = Plan(
        target=f"evidence.variants:{name}", profile="quick", level="document", clauses=patterns
    )
    clauses = [each.id for each in Specs().clauses.values() if not bases or each.basis in bases]
    return {each.clause: (each.status, each.message) for each in grade(plan, clauses)}


@pytest.mark.parametrize("name", FAITHFUL)
@pytest.mark.slow
def test_a_variant_that_declares_its_reading_conforms(name):
    assert set(statuses(name, PLAINEST[VARIANTS[name].spec]).values()) == {("pass", "")}


def test_weights_that_each_call_copies_are_not_taken_for_slots():
    clause = "prisme.bypass.no-slots"
    assert statuses("prisme_float64_inside", (clause,)) == {clause: ("pass", "")}


@pytest.mark.parametrize("name", [each for each in FAITHFUL if len(VARIANTS[each].READINGS) == 1])
def test_a_reading_can_change_each_operation_that_its_variant_does(name):
    (declared,), specs = VARIANTS[name].READINGS, Specs()
    assert set(VARIANTS[name].OPERATIONS) <= specs.of(declared).changed_by(specs.readings[declared])


def test_every_choice_at_once_gives_the_declared_equations():
    found = statuses("thretnet_reads_everything_otherwise", ("thretnet.model.cached",))
    assert found == {"thretnet.model.cached": ("pass", "")}


@pytest.mark.parametrize("name", UNDECLARED)
def test_an_undeclared_reading_breaks_nothing_that_the_document_says(name, monkeypatch):
    silent = dataclasses.replace(VARIANTS[name], READINGS={})
    monkeypatch.setattr(evidence.variants, name, silent, raising=False)
    assert set(statuses(name, UNDECLARED[name], DOCUMENTS_OWN).values()) == {("pass", "")}


@pytest.mark.parametrize(
    ("declared", "level", "status", "document", "reading"),
    [
        ({}, "reading", 1, "unverified", "fails"),
        ({}, "document", 1, "unverified", "fails"),
        ({"prisme.cost": "other"}, "reading", 0, "unverified", "unverified"),
        ({"prisme.bad-input": "other"}, "reading", 1, "unverified", "fails"),
        (
            {"prisme.cost": "position-free"},
            "reading",
            0,
            "conforms with limits",
            "conforms with limits",
        ),
    ],
)
def test_the_verdicts_on_another_reading(user, declared, level, status, document, reading):
    source = f"""
from evidence.variants import prisme_reads_cost_position_free as variant
FRAMEWORK, OPERATIONS, READINGS = "torch", variant.OPERATIONS, {declared}
"""
    clauses = only("prisme.controller.cost", "prisme.controller.analytic-cost")
    ran = user.grade(source, f"--level={level}", "--profile=quick", *clauses)
    assert ran.status == status
    assert f"Against the document alone, {document}:" in ran.printed
    assert f"prisme.controller {reading}:" in ran.printed


@pytest.mark.parametrize(
    ("declared", "complaint"),
    [
        ('["prisme.cost"]', "must be a dict of strings"),
        ('{"prisme.norm-epsilon": 1e-5}', "must be a dict of strings"),
        ('{"prisme.rotary-pair": "neighbours"}', "did you mean prisme.rotary-pairs"),
        ('{"prisme.rotary-pairs": "interleaved"}', "must be 'neighbours' or 'other'"),
        ('{"thretnet.second-eor": "finalization"}', "declare it in SUPPORTS"),
    ],
)
def test_a_malformed_declaration_names_its_cause(user, declared, complaint):
    ran = user.grade(f"{scan_adapter()}\nREADINGS = {declared}")
    assert ran.status == 2
    assert complaint in ran.printed
