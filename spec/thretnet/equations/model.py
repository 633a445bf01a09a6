"""The language model, one row at a time, region by region."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from seqconform.spec.departure import replaceable
from seqconform.spec.maths import under
from seqconform.spec.tensor import Array, Weights
from seqconform.spec.thretnet.banks import BRANCHES, DECODED_BRANCH, PHASE_DIRECTIONS
from seqconform.spec.thretnet.config import ThRetNetConfig
from seqconform.spec.thretnet.equations import maps
from seqconform.spec.thretnet.equations.cell import Bank, cell, normed, shocked
from seqconform.spec.thretnet.geometry import LAYERS
from seqconform.spec.thretnet.regions import MAX_CONSUMED_EORS, Region


class Row(NamedTuple):
    """What a row has consumed, and per layer the banks that it has written."""

    tokens: tuple[int, ...] = ()
    banks: tuple[Mapping[str, Bank], ...] = ({},) * LAYERS


NEW_ROW = Row()


def regions(config: ThRetNetConfig, tokens: Array) -> Array:
    is_eor = tokens == config.eor
    eors = is_eor.cumsum(-1)  # up to and including each token
    if (eors > MAX_CONSUMED_EORS).any():
        raise ValueError("a row has a third EOR, which ends generation and is never consumed")
    if config.second_eor == "reasoning":
        return np.where(is_eor, Region.REASONING, eors)
    return eors


@replaceable
def direction(phase: str) -> int:
    return PHASE_DIRECTIONS[phase]


@replaceable
def decoded_branch(region: Region) -> str:
    return DECODED_BRANCH[region]


@replaceable
def embed(w: Weights, phase: str, tokens: Array, positions: Array) -> Array:
    embedding = w["embedding.weight"][tokens]
    vector, _ = maps.class_phase(
        shocked(w, "vocab_in", phase, embedding),
        positions,
        w["classifier.weight"],
        w[f"class_table.{phase}"],
        direction(phase),
    )
    return embedding + vector


@replaceable
def decode(w: Weights, phase: str, x: Array) -> Array:
    return shocked(w, "vocab_out", phase, normed(w, "final_norm", x)) @ w["embedding.weight"].T


def consume(
    config: ThRetNetConfig,
    w: Weights,
    form: str,
    tokens: Sequence[int] | Array,
    row: Row = NEW_ROW,
) -> tuple[Array, Row]:
    """Continue `row` by `tokens` [T], and return their logits [T,vocab]."""
    whole = np.array([*row.tokens, *tokens], dtype=int)
    start = len(row.tokens)
    region_of = regions(config, whole)[start:]
    banks = [dict(layer) for layer in row.banks]
    logits = np.empty((len(tokens), config.vocab), w["embedding.weight"].dtype)
    for name, branch in BRANCHES.items():
        positions = start + np.flatnonzero(region_of == branch.region)[None]  # a batch of one
        if not positions.size:
            continue
        x = embed(w, branch.phase, whole[positions], positions)
        for layer, written in enumerate(banks):
            states = {source: bank.state for source, bank in written.items()}
            weights, own = under(f"layers.{layer}.", w), written.get(name)
            x, written[name] = cell(config, weights, name, form, x, positions, states, own)
        if name == decoded_branch(branch.region):
            logits[positions - start] = decode(w, branch.phase, x)
    return logits, Row(tuple(whole.tolist()), tuple(banks))


def observe(
    config: ThRetNetConfig, w: Weights, tokens: Array, prefilled: int, layers: int = LAYERS
) -> Array:
    """Logits [B,T,vocab] with the first `prefilled` tokens in parallel form and the rest recurrent.

    All of them give the parallel observation, none the recurrent one, and some the cached one.
    """
    logits = []
    for each in tokens:
        head, row = consume(config, w, "parallel", each[:prefilled], Row((), ({},) * layers))
        tail, _ = consume(config, w, "recurrent", each[prefilled:], row)
        logits.append(np.concatenate([head, tail]))
    return np.stack(logits)


def generate(
    config: ThRetNetConfig, w: Weights, tokens: Sequence[int] | Array, limit: int
) -> tuple[list[int], Row]:
    logits, row = consume(config, w, "parallel", tokens)
    generated: list[int] = []
    while len(generated) < limit:
        generated.append(int(logits[-1].argmax()))
        if generated[-1] == config.eor and row.tokens.count(config.eor) == MAX_CONSUMED_EORS:
            break
        logits, row = consume(config, w, "recurrent", generated[-1:], row)
    return generated, row
