"""ThRetNet's other readings as equations, and common mistakes."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from seqconform.spec.departure import Departure, other_choice, replaced
from seqconform.spec.evaluation import Replacements
from seqconform.spec.maths import rms_norm, with_halves_paired
from seqconform.spec.tensor import Array, Weights
from seqconform.spec.thretnet import bases, readings
from seqconform.spec.thretnet.banks import BANKS
from seqconform.spec.thretnet.config import ThRetNetConfig
from seqconform.spec.thretnet.equations import maps, memory, model
from seqconform.spec.thretnet.equations.cell import (
    Bank,
    cell,
    empty_bank,
    mlp_half,
    shocked,
    written_pair,
)
from seqconform.spec.thretnet.geometry import HEADS, KEY_WIDTH, META_WIDTH, RADIX

Ours = Callable[..., Any]
_DCT = bases.dct_vectors()


def _with_bases(lift: Array, reduction: Array) -> Replacements:
    up, down = lift - bases.lift_basis(), reduction - bases.reduction_basis()
    return {
        maps.lift: lambda ours, x, delta, lift_norm: ours(x, delta + up, lift_norm),
        maps.reduction: lambda ours, x, delta: ours(x, delta + down),
    }


def _values_through(source: str) -> Replacements:
    def pair(ours: Ours, config: ThRetNetConfig, w: Weights, name: str, *rest: Any) -> Any:
        return ours(config, {**w, f"write.{name}.value": w[source.format(name)]}, name, *rest)

    return {written_pair: pair}


def _unscaled_keys(ours: Ours, *arguments: Any) -> tuple[Array, Array]:
    k, v = ours(*arguments)
    return k * np.sqrt(KEY_WIDTH), v


def _with_every_bank(
    ours: Ours,
    config: ThRetNetConfig,
    w: Weights,
    name: str,
    form: str,
    x: Array,
    positions: Array,
    finished: Mapping[str, Array],
    bank: Bank | None = None,
) -> Any:
    every = dict.fromkeys(BANKS, empty_bank(len(x)).state) | dict(finished)
    return ours(config, w, name, form, x, positions, every, bank)


def _with_decaying_banks(ours: Ours, *arguments: Any) -> Any:
    x, own = arguments[4], arguments[-1]
    # After n tokens, the branch's own bank has a count of (1 − γ^n) / (1 − γ).
    earlier = 1 - (1 - memory.GAMMA) * (own.count if isinstance(own, Bank) else 0)
    fade = earlier[..., None] * memory.GAMMA[:, None] ** np.arange(1, x.shape[1] + 1)
    with replaced({memory.frozen_read: lambda read, q, state: read(q, state) * fade[..., None]}):
        return ours(*arguments)


def _halves(ours: Ours, x: Array, positions: Array) -> Array:
    def by_head(heads: Array) -> Array:
        return ours(heads.reshape(x.shape), positions).reshape(heads.shape)

    return with_halves_paired(by_head, x.reshape(*x.shape[:-1], HEADS, -1)).reshape(x.shape)


def _shocked_stream(ours: Ours, w: Weights, phase: str, tokens: Array, positions: Array) -> Array:
    embedding = w["embedding.weight"][tokens]
    return ours(w, phase, tokens, positions) - embedding + shocked(w, "vocab_in", phase, embedding)


def _without_biases(ours: Ours, w: Weights, *rest: Any) -> Array:
    return ours({**w, **{n: 0 * w[n] for n in ("mlp_up.bias", "mlp_down.bias")}}, *rest)


def _other_decays(says: str, decays: Array) -> Departure:
    return Departure(says, {memory.decays: lambda _: decays})


DEPARTURES = (
    other_choice(readings.UNWRITTEN_BANK, "visible", {cell: _with_every_bank}),
    other_choice(
        readings.PROMPT_LOGITS,
        "finalization",
        {model.decoded_branch: lambda ours, region: ours(region).replace("P_R", "P_F")},
    ),
    other_choice(readings.DCT_COLUMNS, "highest", _with_bases(_DCT[-RADIX:].T, _DCT[-RADIX:])),
    other_choice(readings.DCT_COLUMNS, "matrix-corner", _with_bases(_DCT[:, :RADIX], _DCT[:RADIX])),
    other_choice(readings.OWN_DELTAS, "key-and-value", _values_through("write.{}.key"), "*.value"),
    other_choice(readings.OWN_DELTAS, "values-and-output", _values_through("output"), "*.value"),
    other_choice(
        readings.DIGIT_ORDER,
        "most-significant",
        {maps.stage_groups: lambda ours, digit: ours(3 - digit)},
    ),
    other_choice(
        readings.SCORE_MASS,
        "absolute-sum",
        {memory.score_mass: lambda _, s: np.maximum(np.abs(s.sum(-1, keepdims=True)), 1)},
    ),
    other_choice(readings.FROZEN_READ, "decaying", {cell: _with_decaying_banks}),
    other_choice(
        readings.META,
        "unscaled",
        {
            memory.select_banks: lambda ours, reads, visible, query, key: ours(
                reads, visible, query * np.sqrt(META_WIDTH), key
            )
        },
    ),
    other_choice(readings.CLOCK, "halves", {maps.rotate: _halves}),
    other_choice(readings.KEY_SCALE, "unscaled", {written_pair: _unscaled_keys}),
    other_choice(
        readings.CLASS_PHASE, "reversed", {model.direction: lambda ours, phase: -ours(phase)}
    ),
    other_choice(readings.VOCABULARY_SHOCK, "on-the-stream", {model.embed: _shocked_stream}),
    other_choice(
        readings.FINAL_NORM,
        "none",
        {
            model.decode: lambda _, w, phase, x: (
                shocked(w, "vocab_out", phase, x) @ w["embedding.weight"].T
            )
        },
        "final_norm.*",
    ),
    other_choice(
        readings.LAYER_NORM,
        "1e-6",
        {
            maps.layer_norm: lambda _, x, gain, bias: (
                rms_norm(x - x.mean(-1, keepdims=True), 1e-6) * gain + bias
            )
        },
    ),
    other_choice(
        readings.BIASES, "none", {mlp_half: _without_biases}, "*mlp_up.bias", "*mlp_down.bias"
    ),
    _other_decays("the heads' decays are in reverse order", memory.GAMMA[::-1]),
    _other_decays("the decays count the heads from 1, not from 0", (1 + memory.GAMMA) / 2),
    _other_decays("nothing decays", np.ones(HEADS)),
    Departure(
        "a shock scales first, and then adds",
        {maps.shock: lambda _, x, offset, scale: x * (1 + scale) + offset},
    ),
    Departure(
        "a butterfly's 4-by-4 deltas are transposed",
        {maps.butterfly: lambda true, x, delta: true(x, delta.mT)},
    ),
    Departure("the MLP has ReLU for GELU", {maps.gelu: lambda _, x: x * (x.real > 0)}),
    Departure(
        "the parallel read is not divided by its score mass",
        {memory.score_mass: lambda true, s: np.ones_like(true(s))},
    ),
)
