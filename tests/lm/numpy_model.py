"""Black boxes in NumPy, which the tests of `lm` load as `tests.lm.numpy_model:NAME`."""

from types import SimpleNamespace

import numpy as np


class NumPyModel:
    """A black box that noise cannot reach. A state is the row so far."""

    def __init__(self):
        rng = np.random.default_rng(0)
        self.embedding, self.head = rng.standard_normal((2, 40, 16), dtype=np.float32)

    def forward(self, tokens):
        return self.read(self.hidden(tokens))

    def hidden(self, tokens):
        seen = np.arange(1, tokens.shape[1] + 1, dtype=np.float32)[:, None]
        return np.tanh(self.embedding[tokens] + self.embedding[tokens].cumsum(1) / seen)

    def read(self, hidden):
        return hidden @ self.head.T

    def init_state(self, batch):
        return np.zeros((batch, 0), int)

    def step(self, tokens, state):
        rows = np.hstack([state, tokens])
        return self.stepped(rows, self.forward(rows)[:, -1:]), rows

    def stepped(self, rows, logits):
        return logits


def in_numpy(**members):
    model_type = type("Model", (NumPyModel,), members)
    return SimpleNamespace(FRAMEWORK="numpy", OPERATIONS={"lm.model": model_type})


def _at_one_hidden_value_in_fifty(self, rows, logits):
    """As a near-tie does, it hangs on the last bits of a value that every token moves."""
    return logits + (self.hidden(rows)[:, -1:, :1].view(np.uint32) % 50 == 0)


numpy_right = in_numpy()
numpy_off = in_numpy(stepped=lambda self, rows, logits: logits * np.float32(1.0001))
numpy_ties = in_numpy(stepped=_at_one_hidden_value_in_fifty)
numpy_bad_token = in_numpy(stepped=lambda self, rows, logits: logits + (rows[:, -1:, None] == 39))
numpy_batch_off = in_numpy(
    read=lambda self, x: x @ self.head.T * np.float32(1.0001 ** (len(x) > 1))
)
numpy_short = in_numpy(
    row_limits=lambda self: {"longest": 9, "avoid": [0, 39]},
    stepped=lambda self, rows, logits: logits + (rows.shape[1] > 9 or np.isin(rows, [0, 39]).any()),
)
numpy_bad_limits = in_numpy(row_limits=lambda self: {"longets": 9})


def _named(model, trust_remote_code):
    if (model, trust_remote_code) != ("off", True):
        raise SystemExit(f"there is no model {model}")
    return numpy_off


named = SimpleNamespace(adapter_for=_named)


def _select_in_place(self, state, rows):
    state[:] = state[rows] if len(rows) == len(state) else state
    return state if len(rows) == len(state) else state[rows]


def _step_in_place(self, tokens, state):
    logits, state[0] = NumPyModel.step(self, tokens, state[0])
    return logits, state


numpy_select_in_place = in_numpy(select=_select_in_place)
numpy_step_in_place = in_numpy(
    init_state=lambda self, batch: [np.zeros((batch, 0), int)], step=_step_in_place
)
numpy_table_of_32 = in_numpy(
    read=lambda self, x: x @ self.head.T + np.zeros(32)[x.shape[1] - 1].item()
)
