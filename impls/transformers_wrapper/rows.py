"""Runs a model on rows as transformers lays them out: with pads anywhere, after a cache."""

from typing import Any

import torch
from torch import Tensor

from seqconform.impls.language_model import check_token_layout
from seqconform.impls.transformers_wrapper.cache import SeqconformCache


def whole_rows(
    cache: SeqconformCache, tokens: Tensor, attention_mask: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The tokens and the bool mask [B,S+T]: the cache's S columns, and then the T new ones."""
    check_token_layout(tokens)
    (batch, new), past = tokens.shape, cache.get_seq_length()
    if past and batch != len(cache.tokens):
        raise ValueError(f"input_ids has {batch} rows, but the cache has {len(cache.tokens)}")
    if attention_mask is None:
        mask = torch.ones_like(tokens, dtype=torch.bool)
    else:
        mask = attention_mask == 1
        if mask.shape not in ((batch, new), (batch, past + new)):
            raise ValueError(
                f"attention_mask must have shape {[batch, past + new]}, not {list(mask.shape)}"
            )
        if (attention_mask != mask).any():
            raise ValueError("attention_mask must hold only 0 and 1")
    if not past:
        return tokens, mask
    if mask.shape[1] == new:
        mask = torch.cat([cache.mask, mask], dim=1)
    return torch.cat([cache.tokens, tokens], dim=1), mask


def check_positions(position_ids: Tensor, mask: Tensor, new: int) -> None:
    """The models count a row's real tokens themselves, and can take no other positions."""
    counted, real = mask.cumsum(1)[:, -new:] - 1, mask[:, -new:]
    fits = position_ids.shape in ((1, new), real.shape)
    if not fits or ((position_ids != counted) & real).any():
        raise ValueError(
            "this model only supports position_ids that count each row's real tokens from 0. "
            "Give packed sequences a row each"
        )


class Reader:
    """`options` go to each call of the model. If `recurrent`, its `prefill` is never used."""

    def __init__(self, model: Any, recurrent: bool, options: dict[str, Any]) -> None:
        self._model, self._recurrent, self._options = model, recurrent, options

    def read(
        self, tokens: Tensor, mask: Tensor, cache: SeqconformCache
    ) -> tuple[Tensor, dict[int, Any]]:
        """The logits of the columns that `cache` lacks, and states for `cache.update_rows`.

        The models take no row without a real token. If there is one, no state is kept, and a
        later call reads these columns again.
        """
        past, states = cache.get_seq_length(), {}
        start, state = cache.latest(self._model, mask)
        if start < past and mask[:, start:past].any(1).all():
            # In a call of their own, so that the next `crop` finds a state here.
            _, state = self._skipping_pads(tokens[:, start:past], mask[:, start:past], state)
            start, states[past] = past, state
        logits, state = self._skipping_pads(tokens[:, start:], mask[:, start:], state)
        if mask[:, start:].any(1).all():
            states[tokens.shape[1]] = state
        return logits[:, past - start :], states

    def _skipping_pads(self, tokens: Tensor, mask: Tensor, state: Any) -> tuple[Tensor, Any]:
        """A pad gets the logits of the real token before it, or zeros if there is none."""
        if mask.all():
            return self._call(tokens, None, state)
        seen = mask.cumsum(1)  # real tokens so far
        lengths = seen[:, -1:].clamp(min=1)  # a row of pads alone is run as the token 0
        columns = torch.arange(int(lengths.max()), device=mask.device)
        real_first = mask.argsort(dim=1, descending=True, stable=True)[:, : len(columns)]
        moved_left = tokens.masked_fill(~mask, 0).gather(1, real_first)
        logits, state = self._call(moved_left, columns < lengths, state)
        rows = torch.arange(len(mask), device=mask.device)[:, None]
        return logits[rows, (seen - 1).clamp(min=0)].masked_fill_(seen[..., None] == 0, 0), state

    def _call(self, tokens: Tensor, mask: Tensor | None, state: Any) -> tuple[Tensor, Any]:
        model, options = self._model, self._options
        if state is None and not self._recurrent:
            return model.prefill(tokens, mask, **options)
        state = model.init_state(len(tokens)) if state is None else state
        if mask is None:
            return model.extend(tokens, state, **options)
        return model.extend_padded(tokens, mask, state, **options)
