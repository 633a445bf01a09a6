"""Prizma-Seq's contract against the authors' results, and the weights that the suite draws."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from pydantic import ValidationError

from seqconform.conformance.numerics.oracle import widened
from seqconform.conformance.numerics.precision import stored
from seqconform.conformance.prizma.configs import SETTINGS, at_work, covering, parse
from seqconform.conformance.prizma.part_cases import scan_cases
from seqconform.conformance.prizma.parts import SCANS
from seqconform.conformance.prizma.weights import draw_weights
from seqconform.spec.prizma.config import IneffectiveOptionWarning, PrizmaConfig
from seqconform.spec.prizma.equations import logits
from seqconform.spec.prizma.rearranged import in_chunks
from seqconform.spec.prizma.weights import parameter_count, weight_layout
from seqconform.spec.tensor import count_parameters, parameters
from tests.drawn import drawn

VECTORS = sorted((Path(__file__).parent / "vectors").glob("*.npz"))


@pytest.mark.parametrize("path", VECTORS, ids=lambda path: path.stem)
def test_the_equations_reproduce_the_authors_logits(path):
    with np.load(path) as file:
        config = PrizmaConfig(**json.loads(str(file["config"])))
        weights = {n.removeprefix("weights/"): file[n] for n in file if n.startswith("weights/")}
        tokens, expected = file["tokens"], file["logits"]
    layout = weight_layout(config)
    assert {n: x.shape for n, x in weights.items()} == {n: x.shape for n, x in layout.items()}
    wide = {n: x.astype(float) if x.dtype.kind == "f" else x for n, x in weights.items()}
    assert np.abs(logits(config, wide, tokens) - expected).max() < 1e-4


@pytest.mark.parametrize("feat_map", ["none", "quad2", "quad2_lowrank", "rand_linear"])
def test_the_default_model_has_the_published_count(feat_map):
    assert parameter_count(PrizmaConfig(feat_map=feat_map)) == 102_728


def test_the_closed_form_counts_the_layout():
    for options in covering(2):
        config = parse(options)
        assert parameter_count(config) == count_parameters(weight_layout(config))


def test_every_two_options_are_at_work_together():
    covered = set().union(*(at_work(options, 2) for options in covering(2)))
    defaults = {name: values[0] for name, values in SETTINGS.items()}
    settings = [(name, value) for name, values in SETTINGS.items() for value in values[1:]]
    for pair in itertools.combinations(settings, 2):
        assert at_work(defaults | dict(pair), 2) <= covered
    assert len(covered) > 100


@pytest.mark.parametrize(
    "mistake", [{"window": 0}, {"write_mode": "Additive"}, {"n_heads": 5}, {"n_heads": 64}]
)
def test_a_mistaken_config_names_its_field(mistake):
    with pytest.raises(ValidationError, match=next(iter(mistake))):
        PrizmaConfig(**mistake)


def test_an_option_without_effect_is_warned_of():
    with pytest.warns(IneffectiveOptionWarning, match="surprise_gate"):
        PrizmaConfig(n_delta=2, surprise_gate=True)


@pytest.mark.parametrize(
    ("options", "unused"),
    [
        (
            dict.fromkeys(("gated", "out_gate", "state_norm", "decoupled_gate"), True),
            ("beta_logit", "q_fixed"),
        ),
        ({"n_delta": 3, "learned_pos": True, "max_len": 12}, ("beta_logit", "q_fixed")),
        ({"precision_gate": "uniform", "route_readout": False}, ("W_beta.weight", "W_beta.bias")),
    ],
)
def test_every_drawn_tensor_moves_the_logits(options, unused):
    config, rng = parse({"vocab": 7, "d_model": 12, **options}), np.random.default_rng(0)
    weights, tokens = draw_weights(config, rng), rng.integers(0, 7, (2, 12))
    before, redrawn = logits(config, weights, tokens), draw_weights(config, rng)
    for name in parameters(weight_layout(config)):
        moved = np.abs(logits(config, weights | {name: redrawn[name]}, tokens) - before).max()
        assert (moved > 1e-3 * before.std()) != name.endswith(unused), name


@pytest.mark.parametrize("operation", SCANS, ids=lambda operation: operation.name)
def test_the_chunked_form_equals_the_equations(operation):
    """Otherwise its difference would pass for rounding, and widen the limit."""
    for case in drawn(scan_cases(operation, longest=129, mode="constant"), 20):
        oracle = SCANS[operation].oracle(case["inputs"])
        inputs = widened(stored(case["inputs"]))
        if operation.name == "prizma.additive_scan":
            inputs["beta_erase"] = 0 * inputs["beta"]
        for found, expected in zip(in_chunks(inputs), oracle.exact, strict=True):
            assert np.abs(found - expected).max() <= 1e-9 * np.abs(expected).max()
