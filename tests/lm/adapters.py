"""Adapters that the tests of `lm` load as `tests.lm.adapters:NAME`."""

from types import SimpleNamespace

import numpy as np
import torch
from torch import nn

from evidence.mutants.lm import cached
from evidence.variants.lm.generating import Generating
from evidence.variants.lm.listing import listed
from evidence.variants.lm.models import THREE_METHODS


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


class _Cancelling(nn.Linear):
    """Adds and takes away a large number, as code that is right but badly conditioned does."""

    def __init__(self):
        super().__init__(32, 32)

    def forward(self, x):
        offset = x.new_full([32], 3000 if x.shape[1] == 1 else 5000)
        return nn.functional.linear(x, self.weight, offset) - offset


@listed(methods=THREE_METHODS)
class badly_conditioned(Generating):
    feed_forward_type = _Cancelling


@listed(methods=THREE_METHODS)
class noisy_steps(Generating):
    def step(self, tokens, state):
        logits = super().step(tokens, state)[0]
        return logits * (1 + 1e-3 * torch.randn_like(logits)), state


@listed()
class watched(cached.ScanRestarts.model_type):
    def record_layers(self):
        if "outputs" not in vars(self):
            self.outputs = {}
            for name, layer in self.named_children():
                layer.register_forward_hook(
                    lambda _, __, out, name=name: self.outputs.setdefault(name, []).append(out)
                )
        found = {
            name: torch.cat([x.flatten(0, 1) for x in xs]) for name, xs in self.outputs.items()
        }
        self.outputs.clear()
        return found

    def write_script(self, calls, wrong):
        return f"calls, wrong = {calls}, {wrong}\n"


class _Unpromised(Generating):
    def forward_packed(self, tokens, positions):
        return self.forward(tokens)

    def rollback_state(self, state, count):
        raise NotImplementedError("a recurrent state cannot be cropped")

    def reload_state(self, state):
        return state.file

    def write_script(self, calls, wrong):
        return "raise SystemExit(1)\n"


def _declaring(*clauses):
    def adapter_for(dtype, seed):
        adapter = listed()(_Unpromised).adapter_for(dtype=dtype, seed=seed)
        adapter.UNSUPPORTED = dict.fromkeys(clauses, "it is not promised")
        return adapter

    return SimpleNamespace(adapter_for=adapter_for)


undeclared = _declaring()
declared = _declaring("lm.forward.packed", "lm.cache.rollback", "lm.cache.saved", "lm.cache.reset")


@listed()
class step_raises(Generating):
    def step(self, tokens, state):
        raise KeyError(len(tokens))


def _named(model, trust_remote_code):
    if (model, trust_remote_code) != ("off", True):
        raise SystemExit(f"there is no model {model}")
    return numpy_off


named = SimpleNamespace(adapter_for=_named)
