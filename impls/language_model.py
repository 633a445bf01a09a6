"""What every language model here shares: its checks of tokens, and decoding."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from typing import Any, Generic, TypeVar

import torch
from pydantic import BaseModel
from torch import Tensor

from seqconform.impls.batches import RightPadded, check_mask
from seqconform.impls.generation import Decoder, decode, last_real
from seqconform.impls.sampling import Sampler, sample
from seqconform.impls.stored import Stored
from seqconform.impls.torch_internals import assert_in_graph

__all__ = ["LanguageModel", "check_count", "check_token_layout", "check_tokens", "sample"]

ConfigT = TypeVar("ConfigT", bound=BaseModel)
StateT = TypeVar("StateT")


def check_count(name: str, value: int, *, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int | torch.SymInt) or value < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}")


def check_token_layout(tokens: Tensor) -> None:
    if not isinstance(tokens, Tensor):
        raise TypeError(f"tokens must be a tensor, not {type(tokens).__name__}")
    if tokens.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"tokens must be int64 or int32, not {tokens.dtype}")
    if tokens.ndim != 2 or tokens.numel() == 0:
        raise ValueError(
            f"tokens must have shape [batch, length], both at least 1, not {list(tokens.shape)}"
        )


def check_tokens(tokens: Tensor, vocab: int, *, batch: int | None = None) -> None:
    """Require ids [B, T] below `vocab`. `batch` is that of the state they continue."""
    check_token_layout(tokens)
    if batch is not None and tokens.shape[0] != batch:
        raise ValueError(f"tokens has {len(tokens)} rows, but the state has {batch}")
    if torch.compiler.is_compiling():  # a trace has no values yet, so its graph checks them
        known = (tokens >= 0) & (tokens < vocab)
        return assert_in_graph(known.all(), "tokens holds an id outside the vocabulary")
    if tokens.numel() <= 64:  # as in a step, where torch's reduction costs more than a list
        ids = [each for row in tokens.tolist() for each in row]
    else:
        ids = [int(each) for each in torch.aminmax(tokens)]
    for extreme in (min(ids), max(ids)):
        if not 0 <= extreme < vocab:
            raise ValueError(f"tokens holds {extreme}, but ids run from 0 to {vocab - 1}")


class LanguageModel(Stored[ConfigT], ABC, Generic[ConfigT, StateT]):
    """A subclass writes `forward`, `init_state` and `extend`, besides what `Stored` asks.

    With `with_remaining` it also gets `extend_padded` and `step_live`. They call `extend` and
    `step`, so an override of those applies to them too.
    """

    @abstractmethod
    def init_state(self, batch: int) -> StateT:
        """The state of `batch` requests that have seen no token."""

    @abstractmethod
    def extend(self, tokens: Tensor, state: StateT) -> tuple[Tensor, StateT]:
        """Consume tokens [B, n]; return logits [B, n, vocab] and the next state."""

    def step(self, tokens: Tensor, state: StateT) -> tuple[Tensor, StateT]:
        """`extend` by one token, without gradients, so that a decoding loop builds no graph."""
        check_token_layout(tokens)
        if tokens.shape[1] != 1:
            raise ValueError(f"step takes tokens [batch, 1], not {list(tokens.shape)}; use extend")
        with torch.no_grad():
            return self.extend(tokens, state)

    def extend_padded(self, tokens: Tensor, mask: Tensor, state: Any) -> tuple[Tensor, Any]:
        """`extend` for rows that are pads, real tokens, then pads; `mask` [B, n] is False at pads.

        A pad may hold any integer, and its logits are zeros.
        """
        check_token_layout(tokens)
        return self.run_padded(self.extend, tokens, mask, state)

    def run_padded(
        self, method: Callable[[Tensor, Any], Any], tokens: Tensor, mask: Tensor, state: Any
    ) -> tuple[Tensor, Any]:
        """`method(tokens, state)` on rows whose pads come last, and which the state counts."""
        batch = RightPadded(tokens, mask)
        marked = self.with_remaining(state, batch.lengths if batch.has_pads else ())
        try:
            logits, state = method(batch.tokens, marked)
        except ValueError as error:
            error.add_note("Here a row's columns count from its first real token.")
            raise
        return batch.restored(logits), self.with_remaining(state, ())

    def prefill(self, tokens: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Any]:
        """The logits of `forward`, and the state after them. `mask` is that of `extend_padded`."""
        check_token_layout(tokens)
        return self._continue(tokens, mask, self.init_state(len(tokens)))

    def _continue(self, tokens: Tensor, mask: Tensor | None, state: Any) -> tuple[Tensor, Any]:
        if mask is None:
            return self.extend(tokens, state)
        return self.extend_padded(tokens, mask, state)

    def step_live(self, tokens: Tensor, state: Any, live: Tensor) -> tuple[Tensor, Any]:
        """`step` for the rows that are `live` [B]. The others keep their state, and get zeros."""
        check_token_layout(tokens)
        check_mask("live", live, tokens.shape[:1], "an entry for each row")
        counts = tuple(map(int, live.tolist()))
        tokens = tokens * live[:, None].to(tokens.device)  # an ended row's may be any integer
        marked = self.with_remaining(state, () if all(counts) else counts)
        if not any(counts):  # only the logits' shape is wanted
            return torch.zeros_like(self.step(tokens, self.init_state(len(tokens)))[0]), state
        logits, state = self.step(tokens, marked)
        return logits, self.with_remaining(state, ())

    def ends(self, chosen: Tensor, state: StateT) -> Tensor | bool:
        """[B]: whether the architecture itself ends a row at its token [B, 1]."""
        return False

    def bind_decoder(self, state: Any) -> Decoder:
        """What steps one `generate` on from `state`, which it must leave as it is."""
        return Decoder(self, state)

    def select(self, state: Any, rows: Tensor) -> Any:
        """A new state whose row i continues row `rows[i]` of `state`."""
        raise self._lacks_row_methods(state)

    def with_remaining(self, state: Any, counts: tuple[int, ...]) -> Any:
        """`state`, noting that only `counts[i]` of row i's next tokens are real, and the rest pads.

        With () all are real, as in every state that a caller gets.
        """
        self.check_own_state(state)
        return state._replace(remaining=counts)

    def check_state(self, state: StateT) -> None:
        """Require a state of the architecture's own type, and of this config."""
        raise self._lacks_row_methods(state)

    def check_own_state(self, state: StateT) -> None:
        """`check_state`, which tells a subclass with another type of state what it lacks."""
        try:
            self.check_state(state)
        except TypeError as error:
            if type(state) is type(self.init_state(1)):
                raise self._lacks_row_methods(state) from error
            raise

    def _lacks_row_methods(self, state: Any) -> NotImplementedError:
        return NotImplementedError(
            f"{type(self).__name__} has a state of its own ({type(state).__name__}), so it must "
            "override select and with_remaining to select, pad or end rows"
        )

    @torch.no_grad()
    def generate(
        self,
        tokens: Tensor,
        new_tokens: int,
        *,
        mask: Tensor | None = None,
        state: Any = None,
        return_state: bool = False,
        stop: Collection[int] = (),
        temperature: float | None = None,
        top_p: float | None = None,
        generator: torch.Generator | None = None,
    ) -> Any:
        """Return the prompts [B, T] followed by `new_tokens` more, and if asked the state.

        It is greedy unless `temperature` or `top_p` is given. `mask` is that of `extend_padded`.
        A row that has chosen a token in `stop` repeats it, and the result ends once every row has.

        The prompts continue `state`. The returned state has not consumed a row's last token, so
        the result's last column and that state are what the next call takes.
        """
        check_token_layout(tokens)
        check_count("new_tokens", new_tokens, least=int(return_state))
        sampler = Sampler.of(temperature, top_p, stop, generator)
        prompts = tokens
        if mask is not None:  # with the pads last, the prompts' logits need not be moved back
            batch = RightPadded(tokens, mask)
            prompts, mask = batch.tokens, batch.mask
        if state is not None:
            logits, state = self._continue(prompts, mask, state)
        else:
            logits, state = self.prefill(prompts) if mask is None else self.prefill(prompts, mask)
        sampler.check_stop(logits.shape[-1])  # a subclass's config need not name its vocabulary
        decoder = self.bind_decoder(state)
        columns, state = decode(decoder, last_real(logits, mask), new_tokens, sampler)
        rows = torch.cat([tokens, *columns], dim=1)
        return (rows, state) if return_state else rows
