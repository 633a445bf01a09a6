"""Parts whose constants or bases are not those that the document states."""

import numpy as np
from torch.nn import functional as F

from evidence.catalog import Operations, entry
from evidence.mutants.tools import mutate
from seqconform.impls.reference.thretnet import Kernels
from seqconform.spec.thretnet.geometry import HEADS
from seqconform.spec.thretnet.operations import BUTTERFLY, LIFT, REDUCTION


@entry("thretnet.model.retention")
def model_decays_by_half() -> Operations:
    """Every head of the model has the decay 0.5."""
    return mutate(Kernels, decays=(0.5,) * HEADS)


@entry("thretnet.model.mlp")
def model_with_relu() -> Operations:
    """The model's MLPs use ReLU."""
    return mutate(Kernels, gelu=lambda self, x: F.relu(x))


@entry("thretnet.model.butterflies")
def model_stage_digits_wrap() -> Operations:
    """The model's stages have the digits 0, 1, 2, 3, 0, 1, 2."""
    return mutate(Kernels, stage_digits=(0, 1, 2, 3, 0, 1, 2))


@entry("thretnet.model.dct")
def model_lifts_by_padding() -> Operations:
    """The basis of the model's lifts appends two zeros."""
    return mutate(Kernels, lift_basis=np.eye(6, 4))


@entry("thretnet.model.dct")
def model_reduces_by_dropping() -> Operations:
    """The basis of the model's reductions drops the last two values."""
    return mutate(Kernels, reduction_basis=np.eye(4, 6))


@entry("thretnet.lift.dct")
def lift_by_padding() -> Operations:
    """The lift's basis appends two zeros, which is orthonormal but no DCT."""
    return mutate(Kernels, LIFT, lift_basis=np.eye(6, 4))


@entry("thretnet.reduction.dct")
def reduction_basis_random() -> Operations:
    """The reduction's basis is a fixed random matrix with orthonormal rows."""
    columns, _ = np.linalg.qr(np.random.default_rng(0).standard_normal((6, 4)))
    return mutate(Kernels, REDUCTION, reduction_basis=columns.T)


@entry("thretnet.butterfly.digit-order")
def butterfly_digit_order_undeclared() -> Operations:
    """Digit 0 is the most significant. The document allows it, but the adapter does not say so."""
    return mutate(Kernels, BUTTERFLY, stage_digits=(3, 2, 1, 0, 1, 2, 3))
