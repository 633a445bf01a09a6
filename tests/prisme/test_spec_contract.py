"""PRISME's presets, counts, catalog, cost and config rules."""

import numpy as np
import pytest

from seqconform.spec.prisme.actions import ACTION_NAMES, MEMBERS, STOP, action_cost
from seqconform.spec.prisme.config import PRESETS, PrismeConfig
from seqconform.spec.prisme.contract import ARCHITECTURE
from seqconform.spec.prisme.weights import (
    backbone_count,
    brief_workspace_count,
    weight_layout,
    workspace_count,
)
from seqconform.spec.tensor import count_parameters

SMALL = PrismeConfig(
    vocab=11,
    d_model=8,
    n_layers=3,
    n_heads=2,
    n_kv_heads=1,
    head_dim=4,
    d_ff=7,
    workspace_width=6,
    workspace_heads=3,
    workspace_ff=5,
)


@pytest.mark.parametrize(
    ("preset", "implemented", "brief", "unit", "total"),
    [
        ("103M", 2_631_173, 3_088_260, 10**6, 103),
        ("459M", 10_505_221, 12_336_900, 10**6, 459),
        ("1.18B", 21_655_813, 25_779_844, 10**7, 118),
    ],
)
def test_presets_give_the_published_counts(preset, implemented, brief, unit, total):
    config = PRESETS[preset]
    assert workspace_count(config) == implemented
    assert brief_workspace_count(config) == brief
    assert round((backbone_count(config) + brief) / unit) == total
    assert config.head_dim == 64


@pytest.mark.parametrize("config", [SMALL, *PRESETS.values()])
def test_the_layout_sums_to_the_formulas(config):
    layout = weight_layout(config)
    backbone = {name: layout[name] for name in layout if name.startswith("backbone.")}
    assert count_parameters(backbone) == backbone_count(config)
    assert count_parameters(layout) == backbone_count(config) + workspace_count(config)


def test_the_catalog():
    assert (len(MEMBERS), STOP) == (25, 24)
    named = dict(zip(ACTION_NAMES, MEMBERS, strict=True))
    assert ACTION_NAMES[15:18] == ("SINGLE_15", "PAIR_0_1", "PAIR_2_3")
    assert (named["SINGLE_7"], named["PAIR_14_15"], named["STOP"]) == ((7,), (14, 15), ())
    assert sorted(sum(MEMBERS, ())) == sorted(2 * list(range(16)))


def test_the_cost_counts_multiply_adds():
    """At position 4: the snapshot is 1152, one slot's edit 1002, and the backbone 1408."""
    costs = action_cost(SMALL, np.array([1, 2]), 4)
    np.testing.assert_allclose(costs, [(1152 + 1002) / 1408, (1152 + 2004) / 1408])


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("max_budget", 9),
        ("max_budget", -1),
        ("max_budget", True),
        ("workspace_width", 9),
        ("workspace_heads", 4),
        ("n_heads", 3),
        ("n_kv_heads", 3),
        ("head_dim", 3),
        ("clip", 0.0),
        ("eta_max", float("nan")),
        ("cost_weight", -0.1),
        ("risk_weight", float("inf")),
        ("slots", 8),
    ],
)
def test_a_bad_config_names_its_field(field, value):
    with pytest.raises(ValueError, match=field):
        PrismeConfig(**SMALL.model_dump() | {field: value})


def test_every_operation_has_a_clause():
    graded = {name for clause in ARCHITECTURE.clauses for name in clause.operations}
    assert graded == {operation.name for operation in ARCHITECTURE.operations}
