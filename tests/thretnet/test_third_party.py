"""The adapters convert layouts rightly, and each recorded failure is the library's own."""

import pytest
import torch

from seqconform.impls.reference.thretnet import Kernels

REFERENCE = Kernels()


@pytest.fixture
def qkv():
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(3, 8, 11, width, generator=generator) for width in (32, 32, 48)]


@pytest.fixture
def torchscale():
    pytest.importorskip("torchscale")
    from seqconform.impls.third_party import torchscale_retention

    return torchscale_retention


def test_torchscale_recurs_from_a_different_state_in_each_row(torchscale, qkv):
    state, count = qkv[1].mT @ qkv[2], 1 + torch.arange(24.0).view(3, 8)
    torch.testing.assert_close(
        torchscale.recurrent_retention(*qkv, state, count),
        REFERENCE.recurrent_retention(*qkv, state, count),
        rtol=1e-4,
        atol=1e-4,
    )


def test_torchscale_has_our_parallel_form_where_scores_share_a_sign(torchscale, qkv):
    q, k, v = qkv[0].abs(), qkv[1].abs(), qkv[2]
    torch.testing.assert_close(
        torchscale.parallel_retention(q, k, v), REFERENCE.parallel_retention(q, k, v)
    )


def test_torchscale_sums_the_scores_before_it_takes_their_size(torchscale):
    """With no adapter between: scores of 3 and −1 have mass 2 there, and 4 in our reading."""
    library = torchscale._RETENTION
    q, k = torch.zeros(2, 1, 8, 2, 32)
    q[..., 0], k[..., 0] = 1, torch.tensor([3.0, -1.0])
    read = library.parallel_forward(q, k, torch.ones(1, 2, 384), torch.ones(2, 2).tril())
    assert read[0, 1].unique().tolist() == [(3 - 1) / 2]


def test_fla_computes_the_decayed_sum(qkv):
    pytest.importorskip("fla")
    from seqconform.impls.third_party.fla_retention import decayed_sum

    torch.testing.assert_close(decayed_sum(*qkv), REFERENCE.decayed_sum(*qkv), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("length", "overflows"), [(2700, False), (2900, True)])
def test_flas_naive_retention_overflows_on_a_long_row(length, overflows):
    naive = pytest.importorskip("fla.ops.retention.naive")
    ones = torch.ones(1, 1, length, 1)
    assert naive.naive_retention(ones, ones, ones).isnan().any() == overflows
