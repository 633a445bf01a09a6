"""An adapter that is faithful to ThRetNet's document, and reads it otherwise wherever it can.

It alters the equations' modules, so it must be loaded only in a worker process.
"""

import numpy as np

from seqconform.spec.maths import in_float64, softmax
from seqconform.spec.thretnet import banks, bases, geometry
from seqconform.spec.thretnet.config import ThRetNetConfig
from seqconform.spec.thretnet.equations import cell, maps, memory, model

FRAMEWORK = "numpy"

POINTS = np.arange(6)[:, None] + 0.5
bases.lift_basis = lambda: np.cos(np.pi * POINTS * (np.arange(2, 6) + 0.5) / 6) / np.sqrt(3)
geometry.LAYER_NORM_EPSILON = 1e-6
geometry.LIFT_EPSILON = 1e-20
banks.PHASE_DIRECTIONS["finalization"] = 2
banks.DECODED_BRANCH[banks.Region.PROMPT] = "P_F"
memory.score_mass = lambda s: np.maximum(np.abs(s.sum(-1, keepdims=True)), 1)
memory.softmax = lambda affinity: softmax(affinity / 2)


def rotate_halves(x, positions):
    halves = x.reshape(*x.shape[:-1], 8, 2, 16)
    turn = np.exp(1j * positions[..., None, None] * 500.0 ** -np.linspace(0, 1, 16))
    turned = (halves[..., 0, :] + 1j * halves[..., 1, :]) * turn
    return np.stack([turned.real, turned.imag], -2).reshape(x.shape)


maps.rotate = rotate_halves


def parsed(config):
    return ThRetNetConfig(**config | {"second_eor": "finalization", "lift_norm": "at_init"})


def in_float32(equation):
    def operation(*arguments):
        is_array = [isinstance(each, np.ndarray) and each.dtype.kind == "f" for each in arguments]
        wide = [x.astype(float) if cast else x for x, cast in zip(arguments, is_array, strict=True)]
        results = equation(*wide)
        if isinstance(results, tuple):
            return tuple(each.astype(np.float32) for each in results)
        return results.astype(np.float32)

    return operation


def one_cell(config, weights, *arguments):
    out, bank = cell.cell(parsed(config), in_float64(weights), *arguments)
    return out, bank.state


class Model:
    def __init__(self, config, weights):
        self.config, self.weights = parsed(config), in_float64(weights)

    def consume(self, form, tokens, state):
        pairs = zip(tokens, state, strict=True)
        rows = [model.consume(self.config, self.weights, form, *pair) for pair in pairs]
        return np.array([logits for logits, _ in rows], np.float32), [row for _, row in rows]

    def init_state(self, batch):
        return [model.NEW_ROW] * batch

    def prefill(self, tokens):
        return self.consume("parallel", tokens, self.init_state(len(tokens)))

    def forward(self, tokens):
        return self.prefill(tokens)[0]

    def step(self, tokens, state):
        return self.consume("recurrent", tokens, state)

    def generate(self, tokens, limit):
        rows = [model.generate(self.config, self.weights, row, limit) for row in tokens]
        return [new for new, _ in rows], [row for _, row in rows]


OPERATIONS = {
    "thretnet.regions": lambda config, tokens: model.regions(parsed(config), tokens),
    "thretnet.lift": in_float32(lambda x, delta, _: maps.lift(x, delta, "at_init")),
    "thretnet.reduction": in_float32(maps.reduction),
    "thretnet.class_phase": in_float32(maps.class_phase),
    "thretnet.parallel_retention": in_float32(memory.parallel_retention),
    "thretnet.recurrent_retention": in_float32(memory.recurrent_retention),
    "thretnet.head_norm": in_float32(memory.head_norm),
    "thretnet.select_banks": in_float32(memory.select_banks),
    "thretnet.cell": in_float32(one_cell),
    "thretnet.model": Model,
}
