"""A model's state as a `Cache` of transformers.

It also keeps the tokens. A state cannot forget, so `crop` goes back to an earlier state, or to
none, and the next call reads the tokens since then again.
"""

import copy
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from transformers import Cache


class _Saved(NamedTuple):
    columns: int  # of the tokens, that the state has consumed
    state: Any
    rows: Tensor | None = None  # still to be selected from it, which takes the model


class SeqconformCache(Cache):  # type: ignore[misc]  # transformers is untyped here
    """`tokens` and `mask` [B,S] are all the columns so far, pads included."""

    def __init__(self) -> None:
        super().__init__(layers=[])
        self._most_saved = 1
        self.reset()

    def reset(self) -> None:
        self.tokens = torch.empty(0, 0, dtype=torch.int64)
        self.mask = torch.empty(0, 0, dtype=torch.bool)
        self._saved: tuple[_Saved, ...] = ()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Nothing that it holds is ever written to."""
        return copy.copy(self)

    def __repr__(self) -> str:
        return f"SeqconformCache(rows={len(self.tokens)}, columns={self.get_seq_length()})"

    @property
    def batch_size(self) -> int:
        return len(self.tokens) or -1

    def get_seq_length(self, layer_idx: int = 0) -> int:
        return self.tokens.shape[1]

    def get_max_length(self, layer_idx: int | None = None) -> int:
        return -1

    def batch_select_indices(self, indices: Tensor) -> None:
        if not self.get_seq_length():
            return
        rows = torch.arange(len(self.tokens), device=self.tokens.device)[indices]
        self.tokens, self.mask = self.tokens[rows], self.mask[rows]
        self._saved = tuple(
            each._replace(rows=rows if each.rows is None else each.rows[rows])
            for each in self._saved
        )

    reorder_cache = batch_select_indices

    def batch_repeat_interleave(self, repeats: int) -> None:
        self.batch_select_indices(torch.arange(len(self.tokens)).repeat_interleave(repeats))

    def activate_past_recording(self, recurrent_states_to_keep: int | None = 0) -> None:
        """Keep the states before the last calls, so that `crop` need not go back to the start."""
        self._most_saved = (recurrent_states_to_keep or 0) + 2

    def crop(self, tokens_to_remove: int) -> None:
        length = self.get_seq_length()
        if not -length <= tokens_to_remove <= 0:
            raise ValueError(f"crop takes a number from {-length} to 0, not {tokens_to_remove}")
        kept = length + int(tokens_to_remove)
        self.tokens, self.mask = self.tokens[:, :kept], self.mask[:, :kept]
        self._saved = tuple(each for each in self._saved if each.columns <= kept)

    def latest(self, model: Any, mask: Tensor) -> tuple[int, Any]:
        """The last state that was made under `mask` [B,S or more], and its number of columns."""
        if not self._saved or not self._holds_for(mask):
            return 0, None
        columns, state, rows = self._saved[-1]
        return columns, state if rows is None else model.select(state, rows)

    def update_rows(self, tokens: Tensor, mask: Tensor, states: dict[int, Any]) -> None:
        """Take the longer rows, and the new states by their numbers of columns."""
        earlier = self._saved if self._saved and self._holds_for(mask) else ()
        self._saved = (*earlier, *(_Saved(*each) for each in states.items()))[-self._most_saved :]
        self.tokens, self.mask = tokens.clone(), mask.clone()  # the caller may reuse its own

    def _holds_for(self, mask: Tensor) -> bool:
        return torch.equal(self.mask, mask[:, : self.get_seq_length()])


def require_own_cache(cache: Any) -> None:
    if not isinstance(cache, SeqconformCache):
        raise ValueError(
            f"this model does not support a {type(cache).__name__}: pass a SeqconformCache, or none"
        )
