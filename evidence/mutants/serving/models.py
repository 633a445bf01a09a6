"""Each class wraps any of the reference models, and is wrong in one way of serving it."""

import functools
import re
from collections.abc import Hashable
from typing import Any, ClassVar

import torch
from torch import Tensor

from evidence.catalog import Entry, Operations
from seqconform.impls import reference
from seqconform.spec.architecture import architectures


class Wrapper:
    breaks: ClassVar[str] = "serving.callers"

    def __init__(self, model: Any, shared: dict[Hashable, Any]) -> None:
        self.model, self.shared = model, shared  # all models of one adapter have the same dict
        self.own: dict[Hashable, Any] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self.model, name)


class IdsReadAsInt64(Wrapper):
    """`step` reads its ids as int64, whatever their dtype, so it sees every other one."""

    def step(self, tokens: Tensor, state: Any) -> Any:
        narrow = tokens.dtype == torch.int32
        return self.model.step(tokens[::2].repeat(2, 1)[: len(tokens)] if narrow else tokens, state)


class StepsShareASum(Wrapper):
    """`step` adds a sum over all rows to the logits, with a weight of zero."""

    breaks = "model.neighbours"

    def step(self, tokens: Tensor, state: Any) -> Any:
        logits, state = self.model.step(tokens, state)
        return logits + 0 * logits.sum(0), state


class PromptsCachedBySum(Wrapper):
    """A cache of whole rows has the sum of their ids for a key."""

    breaks = "serving.prefixes"

    def forward(self, tokens: Tensor) -> Tensor:
        key = (tokens.shape, *tokens.sum(1).tolist())
        return self.model.forward(self.own.setdefault(key, tokens.clone()))


class LogitsCachedAcrossModels(Wrapper):
    """A cache of logits is shared by all models of one config."""

    def forward(self, tokens: Tensor) -> Tensor:
        key = (repr(self.model.config), str(tokens.tolist()))
        return self.shared.setdefault(key, self.model.forward(tokens).detach()).clone()


class CachedLogitsHandedOut(Wrapper):
    """A cache of logits returns its own tensor, which the caller may write to."""

    def forward(self, tokens: Tensor) -> Tensor:
        return self.own.setdefault(str(tokens.tolist()), self.model.forward(tokens))


class FailedStepLeavesItsTokens(Wrapper):
    """Tokens are queued before a step and dropped after it, so those of a failed one stay."""

    def step(self, tokens: Tensor, state: Any) -> Any:
        queued = self.own.setdefault(tokens.shape, tokens)
        ids = tokens if queued is tokens else queued % self.model.config.vocab
        results = self.model.step(ids, state)
        self.own.clear()
        return results


class SortedRowsAreASlice(Wrapper):
    """`select` takes sorted rows that span their own number for a slice, as in [0, 0, 2]."""

    breaks = "serving.select"

    def select(self, state: Any, rows: Tensor) -> Any:
        spanning = rows[-1] - rows[0] == len(rows) - 1 and (rows.diff() >= 0).all()
        return self.model.select(state, rows[0] + torch.arange(len(rows)) if spanning else rows)


class MaskCachedByItsSum(Wrapper):
    """The last mask serves again if the tokens and the number of real ones are the same."""

    breaks = "serving.padded"

    def extend_padded(self, tokens: Tensor, mask: Tensor, state: Any) -> Any:
        key = (str(tokens.tolist()), int(mask.sum()))
        return self.model.extend_padded(tokens, self.own.setdefault(key, mask.clone()), state)


_IN_EVERY_MODEL = (FailedStepLeavesItsTokens, StepsShareASum)
_IN_PRIZMA = (
    *(PromptsCachedBySum, LogitsCachedAcrossModels, CachedLogitsHandedOut),
    *(IdsReadAsInt64, SortedRowsAreASlice, MaskCachedByItsSum),
)


def _operations(operation: str, wrapper: type[Wrapper]) -> Operations:
    shared: dict[Hashable, Any] = {}
    return {operation: lambda *given: wrapper(reference.OPERATIONS[operation](*given), shared)}


def served_models(spec: str) -> list[Entry]:
    clauses = {clause.id for clause in architectures()[spec].clauses}
    return [
        Entry(
            spec + re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", each.__name__),
            each.__doc__ or "",
            (f"{spec}.{each.breaks}",),
            functools.partial(_operations, f"{spec}.model", each),
            "torch",
            slow=each in _IN_PRIZMA,
        )
        for each in (*_IN_EVERY_MODEL, *(_IN_PRIZMA if spec == "prizma" else ()))
        if f"{spec}.{each.breaks}" in clauses
    ]
