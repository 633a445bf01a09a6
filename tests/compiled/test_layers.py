"""The shared native layers against torch in float64, values and gradients."""

import pytest
import torch
from torch.nn import functional as F

from seqconform.impls.compiled import layers
from seqconform.impls.reference.layers import rms_norm

EPSILON = torch.finfo(torch.float32).eps


def assert_matches(native, eager, *shapes):
    generator = torch.Generator().manual_seed(0)
    inputs = [torch.randn(shape, generator=generator).requires_grad_() for shape in shapes]
    wide = [x.detach().double().requires_grad_() for x in inputs]
    out, expected = native(*inputs), eager(*wide)
    seed = torch.randn(out.shape, generator=generator)
    found = [out, *torch.autograd.grad(out, inputs, seed)]
    wanted = [expected, *torch.autograd.grad(expected, wide, seed.double())]
    for actual, exact in zip(found, wanted, strict=True):
        limit = 50 * EPSILON * exact.square().mean().sqrt().nan_to_num().item()
        torch.testing.assert_close(actual.double(), exact, rtol=0, atol=limit)


@pytest.mark.parametrize("rows", [0, 1, 5, 6, 7, 50, 401])
@pytest.mark.parametrize(
    ("inputs", "outputs"), [(1, 1), (3, 17), (16, 1), (33, 40), (385, 65), (70, 530), (0, 3)]
)
def test_linear_at_the_edges_of_every_tile(rows, inputs, outputs):
    assert_matches(layers.linear, F.linear, (rows, inputs), (outputs, inputs), (outputs,))


def test_linear_takes_leading_axes_and_strided_inputs():
    assert_matches(
        lambda x, weight: layers.linear(x.transpose(0, 1), weight.T),
        lambda x, weight: x.transpose(0, 1) @ weight,
        *((3, 5, 7), (7, 2)),
    )


@pytest.mark.parametrize("shape", [(1, 2), (3, 5, 17), (130, 64)])
def test_rms_norm_and_silu_gate(shape):
    assert_matches(
        lambda x, gain: layers.rms_norm(x, gain, 0.1),
        lambda x, gain: rms_norm(x, 0.1) * gain,
        *(shape, shape[-1:]),
    )
    assert_matches(lambda x: layers.rms_norm(x, None, 0.1), lambda x: rms_norm(x, 0.1), shape)
    assert_matches(layers.silu_gate, lambda gate, x: F.silu(gate) * x, shape, shape)


def test_silu_gate_is_finite_at_huge_gates():
    gate = torch.tensor([-1e30, -200, -88.5, 0, 88.5, 200, 1e30], requires_grad=True)
    out = layers.silu_gate(gate, torch.ones(7))
    torch.testing.assert_close(out, F.silu(gate))
    (slope,) = torch.autograd.grad(out.sum(), gate)
    torch.testing.assert_close(slope, torch.tensor([0, 0, 0, 0.5, 1, 1, 1]))


def test_a_wrong_shape_or_dtype_never_reaches_a_kernel():
    x, weight = torch.ones(2, 3), torch.ones(4, 3)
    with pytest.raises(ValueError, match=r"x has shape \[2, 3\], not \[2, 4\]"):
        layers.linear(x, weight.T)
    with pytest.raises(ValueError, match="bias has shape"):
        layers.linear(x, weight, torch.ones(3))
    with pytest.raises(ValueError, match="gain has shape"):
        layers.rms_norm(x, torch.ones(2), 1e-5)
    with pytest.raises(ValueError, match="float64"):
        layers.linear(x, weight.double())
    with pytest.raises(TypeError, match="weight must be a float tensor"):
        layers.linear(x, weight.long())


def test_a_second_derivative_raises():
    x = torch.ones(3, requires_grad=True)
    (slope,) = torch.autograd.grad(layers.silu_gate(x, x).sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="no autograd formula"):
        slope.sum().backward()
