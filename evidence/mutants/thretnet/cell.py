"""Faults in a cell's steps, and in which banks and weights a branch uses."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from evidence.catalog import Operations, entry
from evidence.mutants.thretnet import RIGHT
from evidence.mutants.tools import mutate
from seqconform.impls.reference.thretnet import Bank, Kernels, Layer, Span
from seqconform.impls.reference.thretnet.banks import BRANCHES
from seqconform.impls.reference.thretnet.cell import Banks, by_head
from seqconform.spec.thretnet.operations import CELL


def _shock_at(site: str, shock: Callable[[Layer, Any, str, Tensor], Tensor]) -> Operations:
    def choose(self: Layer, group: Any, branch: str, x: Tensor) -> Tensor:
        return (shock if group is getattr(self, site) else Layer.shock)(self, group, branch, x)

    return mutate(Layer, CELL, shock=choose)


@entry("thretnet.cell.visibility")
def finalization_reads_wrong_prompt() -> Operations:
    """Finalization reads P_R in place of P_F."""

    def frozen_state(self: Layer, branch: str, bank: str, banks: Banks) -> Tensor:
        return Layer.frozen_state(self, branch, bank.replace("P_F", "P_R"), banks)

    return mutate(Layer, CELL, frozen_state=frozen_state)


@entry("thretnet.cell.unwritten-bank")
def unwritten_bank_visible() -> Operations:
    """An empty bank takes a share of the softmax."""
    return mutate(Layer, CELL, visible=lambda *given: torch.ones_like(Layer.visible(*given)))


@entry("thretnet.cell.read-heads")
def read_heads_by_bank_alone() -> Operations:
    """Finalization reads R with reasoning's head."""
    return mutate(
        Layer, CELL, read_head=lambda self, branch, bank: Layer.read_head(self, bank, bank)
    )


@entry("thretnet.cell.writers")
def prompt_branches_share_a_lift() -> Operations:
    """P_F writes with P_R's lifts."""

    def values(self: Layer, branch: str, u: Tensor) -> Tensor:
        mixed = RIGHT.butterfly(u, self.write[branch].value)
        lift = self.write[branch.replace("P_F", "P_R")].lift
        return by_head(RIGHT.lift(mixed, lift, self.lift_norm))

    return mutate(Layer, CELL, values=values)


@entry("thretnet.cell.written-pair")
def value_heads_interleaved() -> Operations:
    """The 384 values are dealt to the heads in turn."""

    def values(self: Layer, branch: str, u: Tensor) -> Tensor:
        flat = Layer.values(self, branch, u).transpose(1, 2).flatten(2)
        return flat.unflatten(-1, (48, 8)).permute(0, 3, 1, 2)

    return mutate(Layer, CELL, values=values)


@entry("thretnet.cell.own-norm")
def norm_after_selection() -> Operations:
    """The raw reads are mixed, and only the mixture is normalised."""

    def select_banks(self: Kernels, reads: Tensor, *rest: Tensor) -> tuple[Tensor, Tensor]:
        shares = RIGHT.select_banks(reads, *rest)[1]
        return RIGHT.head_norm((shares[..., None, None] * reads).sum(2)).flatten(-2), shares

    return mutate(Kernels, CELL, select_banks=select_banks)


@entry("thretnet.cell.output-butterfly")
def output_butterfly_left_out() -> Operations:
    """The reductions are the memory's last step."""
    return mutate(Layer, CELL, project=lambda self, x: RIGHT.reduction(x, self.reduction))


@entry("thretnet.cell.phase-weights")
def meta_query_shared() -> Operations:
    """Both phases use reasoning's meta query."""
    return mutate(Layer, CELL, meta=lambda self, branch, u: Layer.meta(self, "R", u))


@entry("thretnet.cell.phase-weights")
def prompt_mlp_shock_by_region() -> Operations:
    """P_F takes its egress MLP shock from reasoning."""
    return _shock_at(
        "mlp_out",
        lambda self, site, branch, x: Layer.shock(self, site, branch.replace("P_F", "P_R"), x),
    )


@entry("thretnet.cell.memory-steps")
def memory_shocks_swapped() -> Operations:
    """The ingress and egress memory shocks have changed places."""

    def shock(self: Layer, site: Any, branch: str, x: Tensor) -> Tensor:
        swapped = {self.memory_in: self.memory_out, self.memory_out: self.memory_in}
        return Layer.shock(self, swapped.get(site, site), branch, x)

    return mutate(Layer, CELL, shock=shock)


@entry("thretnet.cell.mlp-steps")
def exact_gelu() -> Operations:
    """The MLP uses the erf form of GELU."""
    return mutate(Kernels, CELL, gelu=lambda self, x: F.gelu(x))


@entry("thretnet.cell.parallel")
def gelu_overflows() -> Operations:
    """GELU's tanh is (e^2y − 1) / (e^2y + 1), which is NaN for inputs above 10.1."""

    def gelu(self: Kernels, x: Tensor) -> Tensor:
        power = (math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)).exp()
        return x / 2 * (1 + (power - 1) / (power + 1))

    return mutate(Kernels, CELL, gelu=gelu)


@entry("thretnet.cell.unwritten-bank")
def silent_bank_invisible() -> Operations:
    """A bank whose state is zero is taken for one that nothing wrote."""

    def visible(self: Layer, branch: str, banks: Banks) -> Tensor:
        sized = {
            n: Bank(b.state, b.count * b.state.abs().amax((1, 2, 3))[:, None])
            for n, b in banks.items()
        }
        return Layer.visible(self, branch, sized)

    return mutate(Layer, CELL, visible=visible)


@entry("thretnet.cell.parallel")
def cell_positions_of_first_row() -> Operations:
    """Every row is rotated by the first row's positions."""
    return mutate(Kernels, CELL, turn=lambda self, at: RIGHT.turn(at[:1]))


@entry("thretnet.cell.parallel")
def cell_mass_without_ceiling() -> Operations:
    """In a cell, the score mass is not clamped at 5e4."""
    return mutate(Kernels, CELL, mass_range=(1.0, math.inf))


@entry("thretnet.cell.parallel")
def layer_norm_epsilon_too_small() -> Operations:
    """The layer norms' epsilon is 1e-6."""
    return mutate(
        Kernels, CELL, layer_norm=lambda self, x, w, b: F.layer_norm(x, (256,), w, b, 1e-6)
    )


@entry("thretnet.cell.recurrent")
def keys_unscaled() -> Operations:
    """The keys are not divided by √32, which the head norm almost hides."""
    return mutate(Layer, CELL, keys=lambda *given: Layer.keys(*given) * math.sqrt(32))


@entry("thretnet.cell.parallel")
def frozen_queries_unrotated() -> Operations:
    """The queries of finished banks are not rotated."""

    def queries(self: Layer, branch: str, bank: str, u: Tensor, span: Span) -> Tensor:
        still = span._replace(turn=RIGHT.turn(0 * span.positions))
        return Layer.queries(self, branch, bank, u, span if bank == branch else still)

    return mutate(Layer, CELL, queries=queries)


@entry("thretnet.cell.parallel")
def parallel_bank_unnormalised() -> Operations:
    """Only the bank that the parallel form leaves lacks the root of its count."""

    def parallel_bank(self: Kernels, k: Tensor, v: Tensor, valid: Tensor) -> Bank:
        state, count = RIGHT.parallel_bank(k, v, valid=valid)
        return Bank(state * count.sqrt()[..., None, None], count)

    return mutate(Kernels, CELL, parallel_bank=parallel_bank)


@entry("thretnet.cell.parallel")
def cell_mass_from_a_window() -> Operations:
    """In a cell, the score mass takes in only the last 128 tokens."""
    return mutate(Kernels, CELL, score_mass=lambda self, s: RIGHT.score_mass(s.triu(-127)))


@entry("thretnet.cell.parallel")
def lift_option_lost_in_finalization() -> Operations:
    """Branch F rescales its lifts even with lift_norm="at_init"."""

    def values(self: Layer, branch: str, u: Tensor) -> Tensor:
        self.lift_norm = "rescaled" if branch == "F" else self.lift_norm
        return Layer.values(self, branch, u)

    return mutate(Layer, CELL, values=values)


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
