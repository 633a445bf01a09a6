"""ThRetNet ends a row at its third end-of-region token (EOR), which it never consumes."""

import torch
from torch import Tensor
from transformers import StoppingCriteria

from seqconform.impls.reference.thretnet.banks import MAX_CONSUMED_EORS

_IMPOSSIBLE = -1e4  # a logit that every dtype holds


def ended_columns(tokens: Tensor, mask: Tensor, eor: int) -> Tensor:
    """[B,T]: True from each row's third EOR on."""
    return ((tokens == eor) & mask).cumsum(1) > MAX_CONSUMED_EORS


def refuse_tokens_past_the_end(ended: Tensor, mask: Tensor, eor: int) -> None:
    if (past_the_end := ended[:, :-1] & mask[:, 1:]).any():
        row = int(past_the_end.nonzero()[0, 0])
        raise ValueError(
            f"row {row} of input_ids goes on after its third EOR (id {eor}), which ends it. "
            "If those tokens are pads, pass an attention_mask"
        )


def without_the_end(tokens: Tensor, ended: Tensor, eor: int) -> Tensor:
    """A batch moves as one, so a row that has ended is fed a token that is no EOR."""
    return tokens.masked_fill(ended, 1 if eor == 0 else 0)


def repeating_the_end(logits: Tensor, ended: Tensor, eor: int) -> Tensor:
    """The logits, in which only the EOR can follow where `ended` [B,T]."""
    if not ended.any():
        return logits
    only_eor = torch.full_like(logits[0, 0], _IMPOSSIBLE)
    only_eor[eor] = 0
    return torch.where(ended[..., None], only_eor, logits)


class ThirdEorCriteria(StoppingCriteria):  # type: ignore[misc]  # transformers is untyped here
    """`in_prompts` [B] counts the EORs before column `start`, where a pad may look like one."""

    def __init__(self, eor: int, in_prompts: Tensor, start: int) -> None:
        # `generate` pads the rows that have ended only if some criterion has this attribute.
        self.eos_token_id = eor
        self._in_prompts, self._start = in_prompts, start

    def __call__(self, input_ids: Tensor, scores: object, **_: object) -> Tensor:
        candidates = len(input_ids) // len(self._in_prompts)  # beams or samples of each prompt
        before = self._in_prompts.to(input_ids.device).repeat_interleave(candidates)
        generated = (input_ids[:, self._start :] == self.eos_token_id).sum(1)
        return before + generated > MAX_CONSUMED_EORS
