"""Faults of the forward pass."""

import torch
import torch.nn.functional as F
from torch import Tensor

from evidence.variants.lm.chunked import Chunked
from evidence.variants.lm.generating import Generating
from evidence.variants.lm.hybrid import WINDOW, Attention, FeedForward, State
from evidence.variants.lm.listing import listed


@listed("lm.forward.memory")
class NoMemory(Generating):
    """Each logit depends on its own token alone."""

    def run(self, tokens: Tensor, real: Tensor, state: State) -> Tensor:
        super().run(tokens, real, state)
        return self.head(self.embedding(tokens))


@listed("lm.forward.memory")
class AllNan(Generating):
    """Every path gives NaN."""

    def run(self, tokens: Tensor, real: Tensor, state: State) -> Tensor:
        return super().run(tokens, real, state) * torch.nan


@listed("lm.forward.repeatable")
class DropoutLeftOn(Generating):
    """Its noise must not be taken for rounding."""

    def run(self, tokens: Tensor, real: Tensor, state: State) -> Tensor:
        return torch.dropout(super().run(tokens, real, state), 0.2, train=True)


class _Peeking(Attention):
    def sees(self, ages: Tensor) -> Tensor:
        return (ages >= -1) & (ages < WINDOW)


@listed("lm.forward.causal")
class SeesTheNextToken(Generating):
    """The causal mask is off by one."""

    attention_type = _Peeking


@listed("lm.forward.batch")
class MeanOverTheBatch(Generating):
    """A tenth of each logit is the batch's mean."""

    def run(self, tokens: Tensor, real: Tensor, state: State) -> Tensor:
        logits = super().run(tokens, real, state)
        return logits.lerp(logits.mean(0, keepdim=True), 0.1)


@listed("lm.forward.left-padded")
class ForwardIgnoresTheMask(Generating):
    """Pads count as tokens."""

    def forward_padded(self, tokens: Tensor, mask: Tensor) -> Tensor:
        return self.forward(tokens)


@listed("lm.forward.right-padded")
class ForwardAssumesLeftPads(Generating):
    """It reads only how many pads a row has."""

    def forward_padded(self, tokens: Tensor, mask: Tensor) -> Tensor:
        return super().forward_padded(tokens, mask.sort(dim=1).values)


@listed("lm.forward.packed")
class PackingIgnored(Generating):
    """Packed sequences run into each other."""

    def forward_packed(self, tokens: Tensor, positions: Tensor) -> Tensor:
        return self.forward(tokens)


@listed("lm.forward.packed")
class OneTokenSequenceJoinsNext(Chunked):
    """Packed sequences are split where the position falls, which it does not after one token."""

    def forward_packed(self, tokens: Tensor, positions: Tensor) -> Tensor:
        falls = positions.diff(prepend=torch.ones(1, 1).long()) < 0
        return super().forward_packed(tokens, (~falls).long())


class _TanhInSteps(FeedForward):
    def forward(self, x: Tensor) -> Tensor:
        return self[2](F.gelu(self[0](x), approximate="tanh" if x.shape[1] == 1 else "none"))


@listed("lm.forward.causal", dtypes=("float32",))
class ApproximateGeluInSteps(Generating):
    """The fused kernel for one token takes GELU's tanh approximation."""

    feed_forward_type = _TanhInSteps
