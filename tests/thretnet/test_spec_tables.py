"""ThRetNet's fixed tables, config and checkpoint layout."""

import functools
import re
from pathlib import Path

import numpy as np
import pytest
from pydantic import ValidationError

from seqconform.spec.tensor import count_parameters
from seqconform.spec.thretnet import bases
from seqconform.spec.thretnet.banks import BANKS, BRANCHES, READ_GROUPINGS
from seqconform.spec.thretnet.config import ThRetNetConfig
from seqconform.spec.thretnet.contract import ARCHITECTURE
from seqconform.spec.thretnet.equations.maps import stage_groups
from seqconform.spec.thretnet.equations.memory import GAMMA
from seqconform.spec.thretnet.regions import Region, cuts
from seqconform.spec.thretnet.weights import parameter_count, weight_layout

PAGE = (Path(__file__).parents[2] / "docs/reference/thretnet.md").read_text(encoding="utf-8")


def test_the_cuts_are_the_earliest_schedule_that_the_bank_table_allows():
    @functools.cache
    def earliest(region, layer):
        needs = [(region, layer - 1)] if layer else []
        for branch in BRANCHES.values():
            if branch.region == region:
                needs += [(BRANCHES[bank].region, layer) for bank in branch.frozen]
        return 1 + max((earliest(*cell) for cell in needs), default=-1)

    placed = [(cell, index) for index, cut in enumerate(cuts()) for cell in cut]
    cells = [(region, layer) for region in Region for layer in range(13)]
    assert sorted(placed) == [(cell, earliest(*cell)) for cell in cells]
    assert len(cuts()) == 15


def test_the_five_read_heads_are_those_that_the_branches_need():
    needed = {(b.phase, bank) for own, b in BRANCHES.items() for bank in (own, *b.frozen)}
    assert sorted(READ_GROUPINGS) == sorted(needed)
    assert (len(READ_GROUPINGS), len(BANKS)) == (5, 4)


def test_the_decays_are_exact_in_float32():
    assert [1 / (1 - float(np.float32(decay))) for decay in GAMMA] == [
        *(32, 64, 128, 256, 512, 1024, 2048, 4096)
    ]


def test_the_lift_basis_is_the_dct_that_the_fft_gives():
    # The DCT-II of x is the FFT of x followed by its mirror image, shifted by half a sample.
    mirrored = np.hstack([np.eye(6), np.eye(6)[:, ::-1]])
    dct = (np.fft.fft(mirrored)[:, :4] * np.exp(-1j * np.pi * np.arange(4) / 12)).real
    np.testing.assert_allclose(bases.lift_basis(), dct / np.linalg.norm(dct, axis=0), atol=1e-14)
    product = bases.reduction_basis() @ bases.lift_basis()
    np.testing.assert_allclose(product, np.eye(4), atol=1e-14)


@pytest.mark.parametrize(
    ("digit", "group_5"),
    [(0, [20, 21, 22, 23]), (1, [17, 21, 25, 29]), (2, [5, 21, 37, 53]), (3, [5, 69, 133, 197])],
)
def test_a_stage_partitions_the_channels_at_its_stride(digit, group_5):
    groups = stage_groups(digit)
    assert sorted(groups.ravel()) == list(range(256))
    assert groups[5].tolist() == group_5


@pytest.mark.parametrize(("vocab", "classes"), [(2, 12), (64, 12), (1000, 37)])
def test_the_closed_form_the_layout_and_the_page_give_one_count(vocab, classes):
    config = ThRetNetConfig(vocab=vocab, classes=classes)
    fixed = int(re.search(r"`([\d,]+) \+ 256 \(vocab \+ 3 classes\)`", PAGE)[1].replace(",", ""))
    assert parameter_count(config) == count_parameters(weight_layout(config))
    assert parameter_count(config) == fixed + 256 * (vocab + 3 * classes)


@pytest.mark.parametrize(
    "field", ["width", "layers", "heads", "key_width", "value_width", "mlp_width", "banks"]
)
def test_another_geometry_is_refused_by_name(field):
    with pytest.raises(ValidationError, match=rf"fixed geometry: {field} is \d+, not 2"):
        ThRetNetConfig(**{field: 2})


@pytest.mark.parametrize(
    "fields",
    [{"classes": 11}, {"eor": 64}, {"eor": -1}, {"vocab": "64"}, {"lift_norm": "no"}, {"depth": 3}],
)
def test_a_bad_field_is_refused_by_name(fields):
    with pytest.raises(ValidationError, match=next(iter(fields))):
        ThRetNetConfig(**fields)


def test_every_operation_can_be_graded_alone_against_the_document():
    alone = {
        clause.operations[0]
        for clause in ARCHITECTURE.clauses
        if len(clause.operations) == 1 and clause.basis != "reading"
    }
    assert alone == {operation.name for operation in ARCHITECTURE.operations}
