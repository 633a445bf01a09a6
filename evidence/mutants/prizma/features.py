"""Faults in the feature maps."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from evidence.catalog import Operations, entry
from evidence.mutants.tools import Call, wrap
from seqconform.impls.reference.prizma.features import unit
from seqconform.spec.prizma.operations import FEATURE_MAP


def _in_one_map(kind: str, features: Callable[[Call], Tensor]) -> Operations:
    return wrap(FEATURE_MAP, lambda c: features(c) if c.kind == kind else c.run())


def with_quad2(
    finish: Callable[[Tensor], Tensor] = unit, monomials: Callable[[Tensor], Tensor] = torch.clone
) -> Operations:
    def features(c: Call) -> Tensor:
        products = c.x[..., c.buffers["feat_I"]] * c.x[..., c.buffers["feat_J"]]
        return finish(torch.cat([c.x, monomials(products)], dim=-1))

    return _in_one_map("quad2", features)


@entry("prizma.feature-map.unit-norm")
def features_not_normalised() -> Operations:
    """quad2 leaves out the final normalisation."""
    return with_quad2(finish=torch.clone)


@entry("prizma.feature-map.output")
def feature_epsilon_under_root() -> Operations:
    """quad2 divides by sqrt(‖x‖² + 1e-6), as flash-linear-attention does."""
    return with_quad2(finish=lambda x: x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt())


@entry("prizma.feature-map.output")
def feature_epsilon_as_floor() -> Operations:
    """quad2 divides by max(‖x‖, 1e-6), as torch's `normalize` does."""
    return with_quad2(finish=lambda x: F.normalize(x, dim=-1, eps=1e-6))


@entry("prizma.feature-map.rank", "prizma.feature-map.crosstalk")
def monomials_are_zero() -> Operations:
    """quad2 widens its keys with zeros, and so gains no capacity."""
    return with_quad2(monomials=torch.zeros_like)


@entry("prizma.feature-map.output")
def identity_map_normalises() -> Operations:
    """The map "none" normalises like the others."""
    return _in_one_map("none", lambda c: unit(c.x))


@entry("prizma.feature-map.crosstalk", "prizma.feature-map.output")
def low_rank_takes_squares() -> Operations:
    """quad2_lowrank reads its first index list twice, so every product is a square."""
    return _in_one_map(
        "quad2_lowrank", lambda c: c.run(buffers=c.buffers | {"feat_J_lr": c.buffers["feat_I_lr"]})
    )


@entry("prizma.feature-map.rank")
def linear_control_rectified() -> Operations:
    """rand_linear applies a ReLU, which raises its rank and spoils it as a control."""
    return _in_one_map("rand_linear", lambda c: unit(F.relu(c.x @ c.buffers["W_rand"])))
