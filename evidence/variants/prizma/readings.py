"""Faithful Prizma-Seq models that choose otherwise where the source is open, and say so."""

import math
from collections.abc import Mapping
from typing import Any, get_args

import torch
from torch import Tensor

from evidence.mutants.tools import Function, changed
from evidence.variants.choices import Choice, one_each
from seqconform.impls.reference.prizma import Kernels, PrizmaLM
from seqconform.impls.reference.prizma.features import draw_feature_buffers
from seqconform.spec.clause import UNLISTED
from seqconform.spec.prizma import readings
from seqconform.spec.prizma.config import PrizmaConfig
from seqconform.spec.prizma.operations import INIT, MODEL, WINDOW_ATTENTION

_QUERIES = 128  # scored at one time, which keeps memory linear in T


def step_in_mode(configured: str, used: str) -> Function:
    """A `step` that takes the surprise mode `used` where the config says `configured`."""

    def step(self: Any, tokens: Tensor, state: Any) -> Any:
        if self.config.surprise_mode == configured:
            for block in self.blocks:
                vars(block)["config"] = self.config.model_copy(update={"surprise_mode": used})
        try:
            return PrizmaLM.step(self, tokens, state)
        finally:
            for block in self.blocks:
                vars(block)["config"] = self.config

    return step


def _unshifted_window(self: Kernels, q: Tensor, k: Tensor, v: Tensor, window: int) -> Tensor:
    time = torch.arange(q.shape[2], device=q.device)
    pieces = []
    for start in range(0, len(time), _QUERIES):
        own = slice(start, start + _QUERIES)
        seen = slice(max(start - window + 1, 0), own.stop)
        age = time[own, None] - time[seen]
        scores = q[:, :, own] @ k[:, :, seen].mT / math.sqrt(q.shape[-1])
        weights = scores.masked_fill((age < 0) | (age >= window), -math.inf).exp()
        pieces.append(weights / weights.sum(-1, keepdim=True) @ v[:, :, seen])
    return torch.cat(pieces, 2)


def _lenient_config(cls: type[PrizmaLM], config: Mapping[str, Any]) -> PrizmaConfig:
    fields = dict(config)
    for name in ("precision_gate", "write_mode"):
        if fields.get(name) not in get_args(PrizmaConfig.model_fields[name].annotation):
            fields.pop(name, None)
    if fields.get("window") == 0:
        fields |= {"window": 1, "use_window": False}
    return PrizmaConfig.model_validate(fields)


def _with_own_buffers(config: Mapping[str, Any], weights: Mapping[str, Tensor]) -> PrizmaLM:
    model = PrizmaLM.from_weights(config, weights)
    for block in model.blocks:
        for name, drawn in draw_feature_buffers(model.config).items():
            block.get_buffer(name).copy_(drawn)
    return model


_CHOICES = (
    Choice(
        readings.LARGE_SCORES,
        UNLISTED,
        (WINDOW_ATTENTION,),
        [changed(Kernels, window_attention=_unshifted_window)],
        "The softmax subtracts no maximum, since the scores of unit vectors cannot overflow.",
    ),
    Choice(
        readings.CONSTANT_STEP,
        UNLISTED,
        (MODEL,),
        [changed(PrizmaLM, step=step_in_mode("constant", "norm"))],
        '`step` uses the "norm" gain in the constant mode, as the source does.',
    ),
    Choice(
        readings.RANDOM_STEP,
        UNLISTED,
        (MODEL,),
        [changed(PrizmaLM, step=step_in_mode("random", "norm"))],
        '`step` uses the "norm" gain in the random mode, as the source does.',
    ),
    Choice(
        readings.MISSPELT_OPTIONS,
        UNLISTED,
        (MODEL,),
        [changed(PrizmaLM, _parse_config=classmethod(_lenient_config))],
        "A misspelt precision_gate or write_mode runs as the default, and window=0 as no window.",
    ),
    Choice(
        readings.SEEDED_INIT,
        UNLISTED,
        (INIT,),
        [changed(PrizmaLM, from_seed=classmethod(lambda cls, c, seed: cls(cls._parse_config(c))))],
        "The weights come from torch's global generator as it stands, whatever the seed.",
    ),
    Choice(
        readings.FEATURE_BUFFERS,
        UNLISTED,
        (MODEL,),
        text="The buffers are constants from torch's seed 1234, whatever the weights hold.",
        replaced={MODEL.name: _with_own_buffers},
    ),
)

VARIANTS = one_each(_CHOICES)
