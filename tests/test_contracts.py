"""The clauses, their checks, and the files that are generated from them."""

import graphlib
import json

import jsonschema
import pytest

from evidence.catalog import entries
from seqconform.conformance.core.specs import Specs
from seqconform.conformance.suites.suite import built_in_suite
from seqconform.spec.architecture import architectures
from seqconform.spec.clause import DOCUMENTS_OWN
from seqconform.spec.operation import ARRAY_KINDS
from tests.user import ROOT
from tools.generate import generated_files

each_architecture = pytest.mark.parametrize(
    "architecture", architectures().values(), ids=list(architectures())
)

each_model = pytest.mark.parametrize(
    "architecture", [each for each in architectures().values() if each.config], ids=lambda e: e.name
)


def validator(name):
    schema = json.loads((ROOT / f"spec/schemas/{name}.json").read_bytes())
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


@each_architecture
def test_clauses_and_checks_match_one_to_one(architecture):
    assert sorted(built_in_suite(architecture.name).checks) == sorted(
        each.id for each in architecture.clauses
    )


@each_architecture
def test_every_kernel_has_the_usual_checks(architecture):
    """So that a way of use that is added there reaches them all."""
    checks = built_in_suite(architecture.name).checks
    shared = {
        clause.operations[0]
        for clause in architecture.clauses
        if checks[clause.id].holds.__qualname__.startswith("usual_checks.")
    }
    with_arrays = {
        operation.name
        for operation in architecture.operations
        if any(value.kind in ARRAY_KINDS for value in operation.inputs)
    }
    assert shared == with_arrays - {f"{architecture.name}.model"}


@each_model
def test_every_architecture_has_the_same_files(architecture):
    names = {file.stem for file in (ROOT / "conformance" / architecture.name).glob("*.py")}
    helpers = {"__init__", "configs", "weights", "parts", "part_cases", "model", "model_cases"}
    helpers |= {"ladders", "ablations", "fixtures"}
    assert {name for name in names if not name.startswith("test_")} == helpers
    assert {"test_parts", "test_model", "test_decoding", "test_init", "test_sizes"} <= names


@each_architecture
def test_clauses_cover_exactly_the_operations(architecture):
    named = {name for clause in architecture.clauses for name in clause.operations}
    assert named == {operation.name for operation in architecture.operations}
    assert {whole for each in architecture.operations for whole in each.part_of} <= named


@pytest.mark.parametrize(
    ("name", "records"), [("clause", Specs().clauses), ("operation", Specs().operations)]
)
def test_the_contracts_meet_their_schemas(name, records):
    schema = validator(name)
    for record in records.values():
        schema.validate(record.model_dump(mode="json"))
    assert not schema.is_valid({})


@each_model
def test_a_config_schema_refuses_an_unknown_key(architecture):
    errors = validator(f"{architecture.name}-config").iter_errors({"colour": "red"})
    assert "additionalProperties" in {error.validator for error in errors}


@each_architecture
def test_each_listed_choice_has_equations_and_a_variant(architecture):
    listed = {(each.id, name) for each in architecture.readings for name in each.others}
    departures = architecture.departures
    assert {(each.reading, each.choice) for each in departures if each.reading} == listed
    variants = entries(f"evidence.variants.{architecture.name}").values()
    declared = {choice for variant in variants for choice in variant.READINGS.items()}
    fields = {name for each in variants for table in each.SUPPORTS.values() for name in table}
    assert listed <= declared
    for reading in architecture.readings:
        assert reading.field in fields or reading.id in dict(declared)


def test_rules_of_the_protocol_are_not_the_documents_word():
    rules = ("inputs-unchanged", "independent-calls", "views", "state-reuse", "reuse", "updates")
    named = [each for each in Specs().clauses.values() if each.id.endswith(rules)]
    assert {each.id for each in named if each.basis != "protocol"} == {
        "gdn.scan.inputs-unchanged",  # ONNX does say these
        "gdn.scan.independent-calls",
    }


def test_counts_at_our_presets_are_readings():
    counts = [each for each in Specs().clauses.values() if each.id.startswith("prisme.count.")]
    assert {each.reading for each in counts} == {"prisme.geometry"}


def test_what_a_clause_presumes_has_no_cycle_and_cannot_excuse_the_documents_word():
    clauses = Specs().clauses
    graphlib.TopologicalSorter({name: each.presumes for name, each in clauses.items()}).prepare()
    for clause in clauses.values():
        if clause.basis in DOCUMENTS_OWN:
            assert {clauses[each].basis for each in clause.presumes} <= {*DOCUMENTS_OWN}, clause.id


def test_generated_files_are_current():
    stale = [n for n, text in generated_files().items() if (ROOT / n).read_text("utf-8") != text]
    assert not stale, "run `nox -s generate`"
