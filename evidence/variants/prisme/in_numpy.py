"""PRISME in float32 NumPy, with states that are updated in place."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from evidence.catalog import Operations, entry
from evidence.variants.numpy_floats import NUMPY_DTYPES, cast
from seqconform.impls.reference.prisme.catalog import STOP, cost
from seqconform.spec.prisme.config import (
    BUDGET_CAP,
    CLIP_EPSILON,
    EDITOR_BLOCKS,
    RMS_EPSILON,
    ROPE_BASE,
    PrismeConfig,
)
from seqconform.spec.tensor import Array, Weights

_MEMBERS = [*((slot,) for slot in range(16)), *((slot, slot + 1) for slot in range(0, 16, 2)), ()]
_SIZES = np.array([len(slots) for slots in _MEMBERS])
_WRITES = np.array([[slot in slots for slot in range(16)] for slots in _MEMBERS])


def _sigmoid(x: Array) -> Array:
    return np.exp(-np.logaddexp(0, -x))


def _attend(q: Array, k: Array, v: Array, heads: int, visible: Array | bool = True) -> Array:
    """q is [...,n,width], k and v are [...,m,width], and `visible` is [n,m]."""
    q, k, v = (x.reshape(*x.shape[:-1], heads, -1).swapaxes(-2, -3) for x in (q, k, v))
    scores = np.where(visible, q / q.shape[-1] ** 0.5 @ k.swapaxes(-1, -2), -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    read = (weights @ v / weights.sum(-1, keepdims=True)).swapaxes(-2, -3)
    return read.reshape(*read.shape[:-2], -1)


@dataclass
class _State:
    rows: dict[str, Array]  # [B,N,width], by the name of the projection that made them
    length: int = 0

    def append(self, name: str, new: Array) -> Array:
        self.rows[name] = np.concatenate((self.rows.get(name, new[:, :0]), new), 1)
        return self.rows[name]


class _Model:
    def __init__(self, config: dict[str, Any], weights: Weights) -> None:
        self.config, self.weights = PrismeConfig.model_validate(config), cast(weights, np.float32)
        self.dtype = weights["backbone.norm.weight"].dtype

    def init_state(self, batch: int) -> _State:
        return _State({})

    def forward(self, tokens: Array) -> Array:
        return self.step(tokens, self.init_state(len(tokens)))[0]

    def step(self, tokens: Array, state: _State) -> tuple[Array, _State]:
        if tokens.min() < 0 or tokens.max() >= self.config.vocab:
            raise ValueError("tokens holds an id outside the vocabulary")
        positions = state.length + np.arange(tokens.shape[1])
        state.length += tokens.shape[1]
        embedding = self.weights["backbone.embed_tokens.weight"]
        h = embedding[tokens]
        for layer in range(self.config.n_layers):
            h = self._layer(f"backbone.layers.{layer}", h, positions, state)
        if self.config.max_budget:
            h = self._workspace(h, positions, state)
        return cast(self._norm("backbone.norm", h) @ embedding.T, self.dtype), state

    def _dense(self, name: str, x: Array) -> Array:
        return x @ self.weights[f"{name}.weight"].T + self.weights.get(f"{name}.bias", 0)

    def _norm(self, name: str, x: Array) -> Array:
        rms = np.sqrt(np.mean(x * x, -1, keepdims=True) + RMS_EPSILON)
        return x * self.weights[f"{name}.weight"] / rms

    def _add_mlp(self, owner: str, norm: str, x: Array) -> Array:
        normed = self._norm(f"{owner}.{norm}", x)
        gate, up = (self._dense(f"{owner}.mlp.{name}_proj", normed) for name in ("gate", "up"))
        return x + self._dense(f"{owner}.mlp.down_proj", gate * up * _sigmoid(gate))

    def _rotate(self, x: Array, positions: Array) -> Array:
        half = self.config.head_dim // 2
        turn = np.exp(1j * positions[:, None, None] * ROPE_BASE ** -(np.arange(half) / half))
        heads = x.reshape(*x.shape[:2], -1, 2, half)
        turned = (heads[..., 0, :] + 1j * heads[..., 1, :]) * turn.astype(np.complex64)
        return np.stack((turned.real, turned.imag), -2).reshape(x.shape)

    def _layer(self, name: str, h: Array, positions: Array, state: _State) -> Array:
        config, x = self.config, self._norm(f"{name}.input_layernorm", h)
        q, k, v = (self._dense(f"{name}.self_attn.{each}_proj", x) for each in "qkv")
        k, v = state.append(f"{name}.k", self._rotate(k, positions)), state.append(f"{name}.v", v)
        shape, group = (*k.shape[:2], config.n_kv_heads, -1), config.n_heads // config.n_kv_heads
        k, v = (each.reshape(shape).repeat(group, 2).reshape(*shape[:2], -1) for each in (k, v))
        visible = np.arange(state.length) <= positions[:, None]
        read = _attend(self._rotate(q, positions), k, v, config.n_heads, visible)
        h = h + self._dense(f"{name}.self_attn.o_proj", read)
        return self._add_mlp(name, "post_attention_layernorm", h)

    def _workspace(self, h: Array, positions: Array, state: _State) -> Array:
        normed = self._norm("bank.norm", h)
        k, v, z = (self._dense(f"bank.{each}_proj", normed) for each in "kvz")
        bank = state.append("bank.k", k), state.append("bank.v", v)
        slots = initial = self.weights["bank.slot_embed.weight"] + z[:, :, None]
        actions = np.zeros(z.shape[:2], int)
        for step in range(self.config.max_budget):
            progress = np.array([step, self.config.max_budget - step], z.dtype) / BUDGET_CAP
            both = np.broadcast_to(progress, (*z.shape[:2], 2))
            actions = np.where(actions == STOP, STOP, self._choose(z, slots, both, positions))
            if (actions == STOP).all():
                break
            context = np.concatenate((both, _SIZES[actions, None] / 2), -1, dtype=z.dtype)
            written = self._edit_every_slot(slots, context, bank, positions)
            slots = np.where(_WRITES[actions][..., None], written, slots)
        query = self._dense("readout.q_proj", z)[:, :, None]
        after, before = (
            _attend(query, self._dense("readout.k_proj", each), each, 1)
            for each in (slots, initial)
        )
        return h + self._dense("readout.out_proj", (after - before)[:, :, 0])

    def _choose(self, z: Array, slots: Array, progress: Array, positions: Array) -> Array:
        x = self._dense("controller.in_proj", np.concatenate((z, progress), -1))
        means = (_WRITES[:STOP] / _SIZES[:STOP, None]).astype(z.dtype) @ slots
        features = self._add_mlp("controller", "mlp_norm", x)[:, :, None] + (
            self._dense("controller.slot_proj", means)
            + self.weights["controller.size_embed.weight"][_SIZES[:STOP] - 1]
        )
        heads = self._dense("controller.heads", features * _sigmoid(features))
        costs = cost(self.config, _SIZES[:STOP], positions[:, None]).astype(z.dtype)
        values = heads[..., 0] - self.config.cost_weight * costs
        if self.config.risk_weight:
            values -= self.config.risk_weight * np.exp(heads[..., 2])
        return np.where(values.max(-1) > 0, values.argmax(-1), STOP)

    def _edit_every_slot(
        self, slots: Array, context: Array, bank: tuple[Array, Array], positions: Array
    ) -> Array:
        heads, (batch, _, count, width) = self.config.workspace_heads, slots.shape
        visible = np.arange(bank[0].shape[1]) <= positions.repeat(count)[:, None]
        normed = self._norm("editor.slot_norm", slots)
        keys, values = (self._dense(f"editor.slot_attn.{each}_proj", normed) for each in "kv")
        x = slots + self._dense("editor.ctx_proj", context)[:, :, None]
        for _ in range(EDITOR_BLOCKS):
            q = self._dense("editor.cross_attn.q_proj", self._norm("editor.cross_norm", x))
            read = _attend(q.reshape(batch, -1, width), *bank, heads, visible).reshape(x.shape)
            x = x + self._dense("editor.cross_attn.o_proj", read)
            q = self._dense("editor.slot_attn.q_proj", self._norm("editor.slot_norm", x))
            x = x + self._dense("editor.slot_attn.o_proj", _attend(q, keys, values, heads))
            x = self._add_mlp("editor", "mlp_norm", x)
        rms = np.sqrt(np.mean((x - slots) ** 2, -1, keepdims=True))
        scale = np.minimum(1, self.config.clip / np.maximum(rms, CLIP_EPSILON))
        opened = _sigmoid(self._dense("editor.gate", np.concatenate((slots, x), -1)))
        return slots + (self.config.eta_max * opened * scale) * (x - slots)


@entry(framework="numpy", dtypes=NUMPY_DTYPES)
def numpy_in_place() -> Operations:
    """Float32 NumPy, with only the required methods, and a `step` that updates its state."""
    return {"prisme.model": _Model}
