"""Faithful ThRetNets that choose otherwise where the document is open, and say so."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from evidence.mutants.tools import after_init, changed, with_config
from evidence.variants.choices import Choice, all_at_once, one_each, unchecked
from seqconform.impls.reference.thretnet import (
    Bank,
    Kernels,
    Layer,
    Span,
    ThRetNetLM,
    ThRetNetState,
)
from seqconform.impls.reference.thretnet.banks import BRANCHES, MAX_CONSUMED_EORS, Cell, Region
from seqconform.impls.reference.thretnet.cell import Banks, by_head
from seqconform.impls.reference.thretnet.rows import Rows
from seqconform.spec.clause import UNLISTED
from seqconform.spec.tensor import Array
from seqconform.spec.thretnet import operations as op
from seqconform.spec.thretnet import readings
from seqconform.spec.thretnet.geometry import HEADS, LIFTED, META_WIDTH, STAGE_DIGITS

_MODEL = (op.MODEL,)
_CELL = (op.CELL, op.MODEL)


def _dct() -> Array:
    """[6,6]: the orthonormal DCT-II vectors as rows, the lowest first."""
    waves = np.cos(np.pi * np.outer(np.arange(LIFTED), np.arange(LIFTED) + 0.5) / LIFTED)
    return waves / np.linalg.norm(waves, axis=1, keepdims=True)


def _lift_as_it_is(self: Kernels, x: Tensor, delta: Tensor, lift_norm: str) -> Tensor:
    return Kernels.lift(self, x, delta, "at_init")


def _all_visible(self: Layer, branch: str, banks: Banks) -> Tensor:
    return torch.ones_like(Layer.visible(self, branch, banks))


def _values_by_key_butterfly(self: Layer, branch: str, u: Tensor) -> Tensor:
    mixed = self.kernels.butterfly(u, self.write[branch].key)
    return by_head(self.kernels.lift(mixed, self.write[branch].lift, self.lift_norm))


def _values_by_output_butterfly(self: Layer, branch: str, u: Tensor) -> Tensor:
    mixed = self.kernels.butterfly(u, self.output)
    return by_head(self.kernels.lift(mixed, self.write[branch].lift, self.lift_norm))


def _mass_of_the_sum(self: Kernels, scores: Tensor) -> Tensor:
    return scores.detach().sum(-1, keepdim=True).abs().clamp(min=1)


def _fading_queries(self: Layer, branch: str, bank: str, u: Tensor, span: Span) -> Tensor:
    """The decay within one call. A read is linear in its query, so the query can carry it."""
    q = Layer.queries(self, branch, bank, u, span)  # [B,8,T,32]
    if bank == branch:
        return q
    ages = span.rows.pack(torch.ones_like(span.valid).cumsum(1))
    return q * self.kernels.fade(ages[:, None, :, None], q)


def _run_then_fade(
    self: ThRetNetLM,
    tokens: Tensor,
    regions: Tensor,
    state: ThRetNetState,
    form: str,
    order: Sequence[Cell],
) -> tuple[Tensor, Banks]:
    """The decay between calls. Only one region reads a bank as frozen, so the state can keep it."""
    logits, written = ThRetNetLM.run(self, tokens, regions, state, form, order)
    banks = {**state.banks, **written}
    for branch in BRANCHES.values():
        age = (regions == branch.region).sum(1)[:, None, None, None]  # [B,1,1,1]
        for name in branch.frozen:
            kept, count = banks[name]
            banks[name] = Bank(kept * self.kernels.fade(age, kept), count)
    return logits, banks


def _unscaled_meta_scores(self: Kernels, normed: Tensor, query: Tensor, key: Tensor) -> Tensor:
    return Kernels.meta_scores(self, normed, query, key) * math.sqrt(META_WIDTH)


def _rotate_halves(self: Kernels, x: Tensor, turn: Tensor) -> Tensor:
    cos, sin = turn.to(x.dtype)
    low, high = x.unflatten(-1, (HEADS, -1)).chunk(2, -1)  # each [B,T,8,16]
    return torch.cat([low * cos - high * sin, low * sin + high * cos], -1).flatten(-2)


def _unscaled_keys(self: Layer, branch: str, u: Tensor, span: Span) -> Tensor:
    mixed = self.kernels.butterfly(u, self.write[branch].key)
    return by_head(self.kernels.rotate(mixed, span.turn))


def _reversed_class_vector(self: ThRetNetLM, branch: str, x: Tensor, positions: Tensor) -> Tensor:
    return ThRetNetLM.class_vector(self, branch, x, -positions)


def _embed_shocked(self: ThRetNetLM, branch: str, tokens: Tensor, positions: Tensor) -> Tensor:
    e = self.shock(self.vocab_in, branch, F.embedding(tokens, self.embedding.weight))
    return e + self.class_vector(branch, e, positions)


def _decode_without_norm(self: ThRetNetLM, branch: str, x: Tensor) -> Tensor:
    return self.kernels.linear(self.shock(self.vocab_out, branch, x), self.head.weight)


def _tighter_layer_norm(self: Kernels, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.layer_norm(x, weight.shape, weight, bias, 1e-6)


def _mlp_without_biases(self: Layer, w: Tensor) -> Tensor:
    hidden = self.kernels.gelu(self.kernels.linear(w, self.mlp_up.weight))
    return self.kernels.linear(hidden, self.mlp_down.weight)


def _unchecked_regions(self: Rows, tokens: Tensor, before: Tensor) -> Tensor:
    late = self.eors(tokens, before) > MAX_CONSUMED_EORS
    return Rows.regions(self, tokens, before).masked_fill(late, Region.FINALIZATION)


@torch.no_grad()
def _redraw(model: Any) -> None:
    for parameter in model.parameters():
        if parameter.ndim == 2:
            nn.init.xavier_uniform_(parameter)
    for layer in model.layers:
        first, *others = layer.read.parameters()
        for head in others:
            head.copy_(first)


def _one_shock(self: ThRetNetLM, site: Any, branch: str, x: Tensor) -> Tensor:
    return ThRetNetLM.shock(self, self.vocab_in, branch, x)


def _sampled(self: ThRetNetLM, tokens: Tensor, limit: int, **options: Any) -> Any:
    generator = torch.Generator(tokens.device).manual_seed(0)
    return ThRetNetLM.generate(
        self, tokens, limit, temperature=0.05, generator=generator, **options
    )


_CHOICES = (
    Choice(
        readings.SECOND_EOR,
        "finalization",
        (op.REGIONS, op.MODEL),
        [with_config(Rows, second_eor="finalization")],
        "The second EOR always opens finalization.",
    ),
    Choice(
        readings.BAD_INPUT,
        UNLISTED,
        (op.REGIONS, op.MODEL),
        [
            changed(Rows, check=lambda self, eors: None, regions=_unchecked_regions),
            changed(
                ThRetNetLM, _parse_config=classmethod(lambda cls, c: unchecked(cls.config_type, c))
            ),
        ],
        "A third EOR is one more finalization token, and the model's config goes unchecked.",
    ),
    Choice(readings.UNWRITTEN_BANK, "visible", _CELL, [changed(Layer, visible=_all_visible)]),
    Choice(
        readings.PROMPT_LOGITS,
        "finalization",
        _MODEL,
        [changed(ThRetNetLM, decoded_branch=lambda self, region: ("P_F", "R", "F")[region])],
    ),
    Choice(
        readings.LIFT_NORM,
        "at_init",
        (op.LIFT, *_CELL),
        [changed(Kernels, lift=_lift_as_it_is)],
        "Lifts are never rescaled.",
    ),
    Choice(
        readings.DCT_COLUMNS,
        "highest",
        (op.LIFT, op.REDUCTION, *_CELL),
        [changed(Kernels, lift_basis=_dct()[2:].T, reduction_basis=_dct()[2:])],
    ),
    Choice(
        readings.DCT_COLUMNS,
        "matrix-corner",
        (op.LIFT, *_CELL),  # C[:4] is the reference's basis for a reduction
        [changed(Kernels, lift_basis=_dct()[:, :4])],
    ),
    Choice(
        readings.OWN_DELTAS,
        "key-and-value",
        _CELL,
        [changed(Layer, values=_values_by_key_butterfly)],
        unused=["*.write.*.value"],
    ),
    Choice(
        readings.OWN_DELTAS,
        "values-and-output",
        _CELL,
        [changed(Layer, values=_values_by_output_butterfly)],
        unused=["*.write.*.value"],
    ),
    Choice(
        readings.DIGIT_ORDER,
        "most-significant",
        (op.BUTTERFLY, *_CELL),
        [changed(Kernels, stage_digits=tuple(3 - digit for digit in STAGE_DIGITS))],
    ),
    Choice(
        readings.SCORE_MASS,
        "absolute-sum",
        (op.PARALLEL_RETENTION, *_CELL),
        [changed(Kernels, score_mass=_mass_of_the_sum)],
    ),
    Choice(
        readings.FROZEN_READ,
        "decaying",
        _CELL,  # `frozen_read` is not told a token's place in its region, so its caller decays
        [changed(Layer, queries=_fading_queries), changed(ThRetNetLM, run=_run_then_fade)],
    ),
    Choice(
        readings.META,
        "unscaled",
        (op.SELECT_BANKS, *_CELL),
        [changed(Kernels, meta_scores=_unscaled_meta_scores)],
    ),
    Choice(
        readings.CLOCK,
        "halves",
        (op.CLASS_PHASE, *_CELL),
        [changed(Kernels, rotate=_rotate_halves)],
    ),
    Choice(readings.KEY_SCALE, "unscaled", _CELL, [changed(Layer, keys=_unscaled_keys)]),
    Choice(
        readings.CLASS_PHASE,
        "reversed",
        _MODEL,
        [changed(ThRetNetLM, class_vector=_reversed_class_vector)],
    ),
    Choice(
        readings.VOCABULARY_SHOCK,
        "on-the-stream",
        _MODEL,
        [changed(ThRetNetLM, embed=_embed_shocked)],
    ),
    Choice(
        readings.VOCABULARY_SHOCK,
        UNLISTED,
        _MODEL,
        [changed(ThRetNetLM, shock=_one_shock)],
        "The shock before the classifier serves before the decoder too.",
        unused=["vocab_out.*"],
    ),
    Choice(
        readings.FINAL_NORM,
        "none",
        _MODEL,
        [changed(ThRetNetLM, decode=_decode_without_norm)],
        unused=["final_norm.*"],
    ),
    Choice(readings.LAYER_NORM, "1e-6", _CELL, [changed(Kernels, layer_norm=_tighter_layer_norm)]),
    Choice(
        readings.BIASES,
        "none",
        _CELL,
        [changed(Layer, mlp=_mlp_without_biases)],
        unused=["*.mlp_up.bias", "*.mlp_down.bias"],
    ),
    Choice(
        readings.INITIALISATION,
        UNLISTED,
        (op.INIT,),
        [after_init(ThRetNetLM, _redraw)],
        "Dense weights are Xavier-uniform, and a layer's read heads still share one draw.",
    ),
    Choice(
        readings.GREEDY,
        UNLISTED,
        _MODEL,
        [changed(ThRetNetLM, generate=_sampled)],
        "`generate` samples at temperature 0.05.",
    ),
)

VARIANTS = [*one_each(_CHOICES), all_at_once(_CHOICES)]
