"""junit.xml: what a strict reader accepts, and which clauses it lists."""

import re
from xml.etree import ElementTree

import pytest

from seqconform.conformance.report import junit
from tests.report.samples import MARKUP, report
from tests.user import CAUSAL, OUTPUT, STATE

# The part of Jenkins's junit-10 format that we write: required and optional attributes, children.
COUNTS = {"tests", "failures", "errors"}
OUTCOME = (set(), {"message", "type"}, set())
FORMAT = {
    "testsuites": (set(), {"name", "time", *COUNTS}, {"testsuite"}),
    "testsuite": ({"name", *COUNTS}, {"skipped", "time", "timestamp"}, {"testcase"}),
    "testcase": ({"name"}, {"classname", "time"}, {"failure", "error", "skipped", "system-err"}),
    "failure": OUTCOME,
    "error": OUTCOME,
    "skipped": OUTCOME,
    "system-err": (set(), set(), set()),
}


def rendered(graded, changes=None):
    """`changes` gives new fields for some clauses' results."""
    results = [each.model_copy(update=(changes or {}).get(each.clause)) for each in graded.results]
    return ElementTree.fromstring(junit.render(graded.model_copy(update={"results": results})))


@pytest.mark.parametrize(
    "graded",
    [
        report({OUTPUT: "pass"}),
        report({OUTPUT: "fail", STATE: "known_failure", CAUSAL: "error"}, MARKUP),
        report({OUTPUT: "error"}, complete=False, problems=(MARKUP,)),
        report({}),
    ],
)
def test_a_strict_reader_accepts_it(graded):
    root = rendered(graded, {OUTPUT: {"seconds": 1234.1 + 0.2}, STATE: {"seconds": 1e-5}})
    assert root.tag == "testsuites"
    for element in root.iter():
        required, optional, children = FORMAT[element.tag]
        assert required <= set(element.attrib) <= required | optional
        assert {child.tag for child in element} <= children
        assert re.fullmatch(r"\d+(\.\d{1,3})?", element.get("time", "0"))


def test_a_suites_time_is_that_of_its_clauses():
    root = rendered(report({OUTPUT: "pass"}), {OUTPUT: {"seconds": 0.1}, STATE: {"seconds": 0.2}})
    assert [group.get("time") for group in (root, *root)] == ["0.300", "0.300"]


def test_only_selected_clauses_of_offered_operations_are_listed():
    graded = report({OUTPUT: "pass"})
    root = rendered(graded, {CAUSAL: {"selected": False}})
    scans = {each.clause for each in graded.results if each.operations == ("prizma.delta_scan",)}
    assert {case.get("name") for case in root.iter("testcase")} == scans - {CAUSAL}
    assert root.get("tests") == str(len(scans) - 1)
    assert root.find(f".//testcase[@name='{STATE}']/skipped") is not None  # as if declined


def test_a_run_that_selected_nothing_is_an_error():
    graded = report({})
    root = rendered(graded, {each.clause: {"selected": False} for each in graded.results})
    assert [suite.get("name") for suite in root] == ["run"]
    assert (root.get("tests"), root.get("errors")) == ("1", "1")
    assert root.find(".//error").get("message").startswith("No clause passed")
