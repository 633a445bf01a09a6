"""Adapters that the tests of `lm` load as `tests.lm.adapters:NAME`."""

from types import SimpleNamespace

import torch
from torch import nn

from evidence.mutants.lm import cached
from evidence.variants.lm.generating import Generating
from evidence.variants.lm.listing import listed
from evidence.variants.lm.models import THREE_METHODS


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
