"""The commands that tell a user what to write."""

import inspect
import runpy

import pytest

from seqconform.conformance.core.specs import Specs


@pytest.mark.parametrize("operation", Specs().operations.values(), ids=lambda each: each.name)
def test_init_writes_an_adapter_with_the_contracts_arguments(user, operation):
    assert user.call("init", operation.name).status == 0
    function = runpy.run_path("adapter.py")["OPERATIONS"][operation.name]
    assert list(inspect.signature(function).parameters) == [each.name for each in operation.inputs]
    written = [x for x in operation.methods if not x.optional or operation.name != "lm.model"]
    assert all(hasattr(function, method.name) for method in written)


def test_an_adapter_not_yet_filled_in_earns_nothing(user):
    user.call("init", "prizma.causal_conv", "--framework=numpy")
    ran = user.run("grade", "adapter.py", "--profile=quick")
    assert ran.status == 1
    assert "not written yet" in ran.printed
    assert 'SUPPORTS = {"prizma.causal_conv": {"AXIS": ["SIZES"]}}' in ran.printed


def test_init_overwrites_nothing(user):
    mine = user.write("adapter.py", "mine")
    assert user.call("init", "prizma.model").status == 2
    assert mine.read_text() == "mine"


def test_init_suggests_an_operation(user):
    ran = user.call("init", "prizma.delta-scan")
    assert ran.status == 2
    assert "did you mean prizma.delta_scan?" in ran.printed


def test_clauses_lists_and_selects(user):
    def listed(*arguments):
        return set(user.call("clauses", *arguments).printed.split()) & set(Specs().clauses)

    assert listed() == set(Specs().clauses)
    assert listed("--spec=prisme", "--level=document") == {
        each.id for each in Specs().clauses.values() if each.spec == "prisme" and not each.reason
    }


def test_one_clause_is_explained(user):
    printed = user.call("clauses", "prizma.model.updates").printed
    assert "Reason: An optimiser" in printed
    assert "init_state(batch)" in printed
