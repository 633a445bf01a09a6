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


class Decoder:
    """Takes the rows of one `generate` from token to token, by the model's own methods.

    Nobody sees `state` until the last step, so a subclass may keep a copy that it writes in place.
    """

    def __init__(self, model: "LanguageModel[Any, Any]", state: Any) -> None:
        self.model, self.state = model, state

    def ends(self, tokens: Tensor) -> list[bool]:
        """Whether the architecture itself ends each row at its token [B, 1]."""
        ends = self.model.ends(tokens, self.state)
        return ends.tolist() if isinstance(ends, Tensor) else [ends] * tokens.shape[0]

    def step(self, tokens: Tensor, live: list[bool]) -> Tensor:
        """Logits [B, vocab] after the live rows' tokens [B, 1]. The next step may reuse them."""
        if all(live):
            logits, self.state = self.model.step(tokens, self.state)
        else:
            mask = tokens.new_tensor(live, dtype=torch.bool)
            logits, self.state = self.model.step_live(tokens, self.state, mask)
        return logits[:, -1]


def decode(
    decoder: Decoder, logits: Tensor, count: int, sampler: Sampler
) -> tuple[list[Tensor], Any]:
    """Up to `count` columns [B, 1] of tokens, of which the first is chosen from logits [B, vocab].

    A row that has ended repeats its last token. The state has consumed each row up to that token.
    """
    columns: list[Tensor] = []
    # In Python's own types: a torch operator on a few numbers costs as much as a small layer.
    live, stop = [True] * len(logits), set(map(int, sampler.stop))
    while len(columns) < count:
        chosen = sampler.choose(logits)
        if not all(live):
            chosen = chosen.where(chosen.new_tensor(live, dtype=torch.bool)[:, None], columns[-1])
        columns.append(chosen)
        rows = zip(live, decoder.ends(chosen), chosen.tolist(), strict=True)
        live = [goes and not ends and token not in stop for goes, ends, (token,) in rows]
        if len(columns) == count or not any(live):
            break
        logits = decoder.step(chosen, live)
    return columns, decoder.state
