"""Implementations that contradict what the document states. Most offer the model alone."""

import dataclasses
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from evidence.catalog import Operations, entry
from evidence.mutants.tools import mutate
from seqconform.impls.reference.thretnet import Bank, Kernels, Layer, Span, ThRetNetLM
from seqconform.impls.reference.thretnet.cell import Banks
from seqconform.impls.reference.thretnet.parameters import Group
from seqconform.spec.thretnet.banks import BRANCHES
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


@entry("thretnet.model.parallel", slow=True)
def stated_vocabulary_shocks_scale_first() -> Operations:
    """The two vocabulary shocks scale and then add, as an affine layer does."""

    def shock(self: ThRetNetLM, site: Group, branch: str, x: Tensor) -> Tensor:
        own = site[BRANCHES[branch].phase]
        return x * (1 + own.scale) + own.offset

    return mutate(ThRetNetLM, shock=shock)


@entry("thretnet.model.parallel", slow=True)
def stated_finalization_skips_prompt_bank() -> Operations:
    """Finalization reads R and F alone: like reasoning, only the region before and its own."""
    without_prompt = dataclasses.replace(BRANCHES["F"], frozen=("R",))
    return mutate(Layer, branches={**BRANCHES, "F": without_prompt})


@entry("thretnet.model.parallel", slow=True)
def stated_writers_by_phase() -> Operations:
    """There are two writers in use: each prompt branch writes with that of its phase's region."""
    return mutate(
        Layer,
        keys=lambda self, branch, u, span: Layer.keys(self, branch.removeprefix("P_"), u, span),
        values=lambda self, branch, u: Layer.values(self, branch.removeprefix("P_"), u),
    )


@entry("thretnet.model.parallel", slow=True)
def stated_egress_shock_after_residual() -> Operations:
    """The memory's egress shock acts on the sum with the residual."""

    def forward(
        self: Layer, branch: str, form: str, x: Tensor, span: Span, banks: Banks
    ) -> tuple[Tensor, Bank]:
        u = self.shock(self.memory_in, branch, self.norm(self.memory_norm, x))
        recalled, bank = self.memory(branch, form, u, span, banks)
        x = self.shock(self.memory_out, branch, x + recalled)
        w = self.shock(self.mlp_in, branch, self.norm(self.mlp_norm, x))
        return x + self.shock(self.mlp_out, branch, self.mlp(w)), bank

    return mutate(Layer, forward=forward)


@entry("thretnet.model.parallel", slow=True)
def stated_class_coefficients_unit_l1() -> Operations:
    """The class coefficients are divided by the sum of their magnitudes."""
    return mutate(
        Kernels, class_coefficients=lambda self, x, w: F.normalize(self.linear(x, w), p=1, dim=-1)
    )


@entry("thretnet.model.parallel")
def stated_banks_gated_by_sigmoids() -> Operations:
    """Each visible bank has a sigmoid gate of its own in place of a share of the softmax."""
    return mutate(Kernels, shares=lambda self, scores, visible: scores.sigmoid() * visible)


@entry("thretnet.model.recurrent", slow=True)
def stated_step_reads_before_writing() -> Operations:
    """In the recurrent form, a token reads its bank before its own write."""

    def recurrent_retention(
        self: Kernels, q: Tensor, k: Tensor, v: Tensor, state: Tensor, count: Tensor, **options: Any
    ) -> tuple[Tensor, Tensor, Tensor]:
        # Query t + 1 takes the place of query t, and so meets the state that token t left.
        reads, last, total = Kernels.recurrent_retention(
            self, q.roll(-1, 2), k, v, state, count, **options
        )
        return torch.cat([self.frozen_read(q[:, :, :1], state), reads[:, :, :-1]], 2), last, total

    return mutate(Kernels, recurrent_retention=recurrent_retention)


@entry("thretnet.model.gradient")
def stated_whole_reasoning_read_detached() -> Operations:
    """Finalization detaches its read of R, and not only the state, so that head never trains."""

    def queries(self: Layer, branch: str, bank: str, u: Tensor, span: Span) -> Tensor:
        q = Layer.queries(self, branch, bank, u, span)
        return q.detach() if bank in self.branches[branch].detached else q

    return mutate(Layer, queries=queries)
