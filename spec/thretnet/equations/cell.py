"""One branch's tokens through one layer. Weights are named without `layers.<l>.`."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from seqconform.spec.departure import replaceable
from seqconform.spec.maths import detached
from seqconform.spec.tensor import Array, Weights
from seqconform.spec.thretnet.banks import BRANCHES
from seqconform.spec.thretnet.config import ThRetNetConfig
from seqconform.spec.thretnet.equations import maps, memory
from seqconform.spec.thretnet.geometry import HEADS, KEY_WIDTH, VALUE_WIDTH


class Bank(NamedTuple):
    state: Array  # [B,8,32,48]
    count: Array  # type: ignore[assignment]  # [B,8]


def empty_bank(batch: int) -> Bank:
    return Bank(np.zeros((batch, HEADS, KEY_WIDTH, VALUE_WIDTH)), np.zeros((batch, HEADS)))


def normed(w: Weights, name: str, x: Array) -> Array:
    return maps.layer_norm(x, w[f"{name}.weight"], w[f"{name}.bias"])


def shocked(w: Weights, site: str, phase: str, x: Array) -> Array:
    return maps.shock(x, w[f"{site}.{phase}.offset"], w[f"{site}.{phase}.scale"])


def _heads(x: Array) -> Array:
    return x.reshape(*x.shape[:2], HEADS, -1).swapaxes(1, 2)


@replaceable
def mlp_half(w: Weights, phase: str, x: Array) -> Array:
    """Steps 5 to 8."""
    inner = shocked(w, "mlp_in", phase, normed(w, "mlp_norm", x))
    hidden = maps.gelu(inner @ w["mlp_up.weight"].T + w["mlp_up.bias"])
    return x + shocked(w, "mlp_out", phase, hidden @ w["mlp_down.weight"].T + w["mlp_down.bias"])


@replaceable
def written_pair(
    config: ThRetNetConfig, w: Weights, name: str, u: Array, positions: Array
) -> tuple[Array, Array]:
    keys, values = (maps.butterfly(u, w[f"write.{name}.{part}"]) for part in ("key", "value"))
    k = _heads(maps.rotate(keys, positions)) / np.sqrt(KEY_WIDTH)
    return k, _heads(maps.lift(values, w[f"write.{name}.lift"], config.lift_norm))


@replaceable
def cell(
    config: ThRetNetConfig,
    w: Weights,
    name: str,
    form: str,
    x: Array,
    positions: Array,
    finished: Mapping[str, Array],
    bank: Bank | None = None,
) -> tuple[Array, Bank]:
    """Run branch `name`, whose own `bank` may hold earlier tokens in the recurrent form only."""
    if form == "parallel" and bank is not None:
        raise ValueError("the parallel form is defined only for a bank that starts empty")
    branch = BRANCHES[name]
    u = shocked(w, "memory_in", branch.phase, normed(w, "memory_norm", x))

    def query(source: str) -> Array:
        return _heads(maps.rotate(u @ w[f"read.{branch.phase}.{source}"].T, positions))

    q, (k, v) = query(name), written_pair(config, w, name, u, positions)
    read, state, count = memory.recurrent_retention(q, k, v, *(bank or empty_bank(len(x))))
    reads = [memory.parallel_retention(q, k, v) if form == "parallel" else read]
    for source in branch.frozen:
        if source in finished:
            frozen = detached(finished[source]) if source in branch.detached else finished[source]
            reads.append(memory.frozen_read(query(source), frozen))

    stacked = np.stack(reads).transpose(1, 3, 0, 2, 4)  # [B,T,N,8,48]
    meta_query = u @ w[f"meta_query.{branch.phase}"].T
    visible = np.ones(stacked.shape[:3], bool)
    selected, _ = memory.select_banks(stacked, visible, meta_query, w["meta_key"])
    update = maps.butterfly(maps.reduction(selected, w["reduction"]), w["output"])
    x = x + shocked(w, "memory_out", branch.phase, update)
    return mlp_half(w, branch.phase, x), Bank(state, count)
