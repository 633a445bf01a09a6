"""The documents' statements, the clauses that they cite, and the figures that no clause holds."""

import importlib
import math

import pytest
from pydantic import ValidationError

from seqconform.spec.architecture import architectures
from seqconform.spec.prisme.config import PrismeConfig
from seqconform.spec.prizma.config import PrizmaConfig
from seqconform.spec.prizma.readings import ERRATA
from seqconform.spec.prizma.weights import parameter_count, weight_layout
from seqconform.spec.statement import NoClause, Statement, listed
from seqconform.spec.thretnet.config import ThRetNetConfig

each_architecture = pytest.mark.parametrize(
    "name", [name for name in architectures() if name != "lm"]
)


def statements_of(name):
    return importlib.import_module(f"seqconform.spec.{name}.statements").STATEMENTS


def cited(name):
    return {clause for statement in statements_of(name) for clause in statement.clauses}


def clauses_of(name, basis=None):
    return {each.id for each in architectures()[name].clauses if basis in (None, each.basis)}


@each_architecture
def test_every_cited_clause_is_one_of_that_spec(name):
    assert not cited(name) - clauses_of(name)


@each_architecture
def test_every_stated_clause_has_a_statement(name):
    assert not clauses_of(name, "stated") - cited(name)


@each_architecture
def test_no_statement_cites_a_rule_of_the_protocol(name):
    assert not cited(name) & clauses_of(name, "protocol")


@each_architecture
def test_nothing_is_listed_twice(name):
    statements = statements_of(name)
    assert len({each.says for each in statements}) == len(statements)
    assert all(len(set(each.clauses)) == len(each.clauses) for each in statements)


@pytest.mark.parametrize("cover", [{}, {"reason": ""}, {"clauses": ("a.b.c",), "reason": "Why."}])
def test_a_statement_has_either_clauses_or_a_reason(cover):
    with pytest.raises(ValidationError, match="reason"):
        Statement(where="Here", says="This.", **cover)


def test_a_table_gives_full_ids_in_its_own_order():
    assert listed("a", {"Here": {"This.": "d.e b.c", "That.": NoClause("Why.")}}) == (
        Statement(where="Here", says="This.", clauses=("a.d.e", "a.b.c")),
        Statement(where="Here", says="That.", reason="Why."),
    )


def test_prizmas_defaults_are_the_sources():
    assert PrizmaConfig().model_dump() == {
        "vocab": 64,
        "d_model": 64,
        "n_layers": 2,
        "n_heads": 2,
        "chunk": 64,
        "window": 16,
        "d_ff": None,
        "max_len": 1024,
        "rope": False,
        "beta_cap": 0.99,
        "gated": False,
        "learned_pos": False,
        "short_conv": 4,
        "precision_gate": "input",
        "write_mode": "delta",
        "use_workspace": True,
        "use_window": True,
        "route_readout": True,
        "feat_map": "none",
        "feat_n2": 96,
        "feat_rank": 0,
        "out_gate": False,
        "state_norm": False,
        "banded_window": False,
        "decoupled_gate": False,
        "n_delta": 1,
        "surprise_gate": False,
        "surprise_mode": "norm",
    }


def test_prizmas_unset_sizes_are_the_sources():
    config = PrizmaConfig(feat_map="quad2_lowrank")
    assert (config.mlp_width, config.feature_rank, config.d_phi) == (168, 14, 137)


def test_prismes_defaults_are_the_documents():
    config = PrismeConfig()
    assert (config.eta_max, config.clip, config.head_dim, config.max_budget) == (0.25, 1, 64, 8)


def test_thretnets_defaults_are_the_documents_geometry():
    assert ThRetNetConfig().model_dump(exclude={"vocab", "eor", "second_eor", "lift_norm"}) == {
        "width": 256,
        "layers": 13,
        "heads": 8,
        "key_width": 32,
        "value_width": 48,
        "mlp_width": 512,
        "banks": 4,
        "classes": 12,
    }


def test_an_extra_delta_step_has_more_weights_than_the_sources_comment_says():
    d, heads = 64, 2
    one, two = (PrizmaConfig(d_model=d, n_heads=heads, n_layers=1, n_delta=n) for n in (1, 2))
    layout = weight_layout(two)
    added = sum(math.prod(layout[name].shape) for name in layout.keys() - weight_layout(one).keys())
    assert added == parameter_count(two) - parameter_count(one) == 8_322
    assert added - d * heads == 2 * d * d + heads == 8_194
    assert any("8,322" in each.problem and "8,194" in each.problem for each in ERRATA)
