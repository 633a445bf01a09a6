"""The decoding loop behind every model's `generate`."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from seqconform.impls.sampling import Sampler

if TYPE_CHECKING:
    from seqconform.impls.language_model import LanguageModel


def last_real(scores: Tensor, mask: Tensor | None) -> Tensor:
    """[B, ...]: of scores [B, T, ...], those at each row's last real token."""
    if mask is None:
        return scores[:, -1]
    return scores[torch.arange(len(mask)), mask.cumsum(1).argmax(1)]


def decode(
    model: "LanguageModel[Any, Any]", logits: Tensor, state: Any, count: int, sampler: Sampler
) -> tuple[list[Tensor], Any]:
    """Up to `count` columns [B, 1] of tokens, of which the first is chosen from logits [B, vocab].

    A row that has ended repeats its last token. The state has consumed each row up to that token.
    """
    columns: list[Tensor] = []
    live = logits.new_ones(len(logits), dtype=torch.bool)
    while len(columns) < count:
        chosen = sampler.choose(logits)
        columns.append(torch.where(live[:, None], chosen, columns[-1]) if columns else chosen)
        live = live & ~(sampler.stops(chosen) | model.ends(chosen, state))
        going = int(live.sum())
        if len(columns) == count or not going:
            break
        if going == len(live):
            stepped, state = model.step(columns[-1], state)
        else:
            stepped, state = model.step_live(columns[-1], state, live)
        logits = stepped[:, -1]
    return columns, state
