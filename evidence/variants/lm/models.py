"""Right models: plain, deep, with ties, with masked ids, and as black boxes."""

import torch
from torch import Tensor

from evidence.variants.lm.chunked import Chunked
from evidence.variants.lm.experts import ExactlyTiedExperts, Experts, NearlyTiedExperts
from evidence.variants.lm.generating import Generating
from evidence.variants.lm.hybrid import State
from evidence.variants.lm.listing import listed
from evidence.variants.lm.paged import Paged

THREE_METHODS = ("forward", "init_state", "step")


@listed()
class EveryMethod(Generating):
    """A recurrence and windowed attention, with every optional method."""


@listed(methods=THREE_METHODS)
class DeepBlackBox(Generating):
    """Twelve feed-forward layers, behind `forward`, `init_state` and `step` alone."""

    feed_forwards = 12


@listed()
class Routed(Generating):
    """Two routers, which in 16 bits often fall the other way."""

    feed_forward_type, feed_forwards = Experts, 2


@listed(methods=THREE_METHODS, dtypes=("float32",))
class NearTies(Generating):
    """A black box whose router has near-ties even in float32."""

    feed_forward_type = NearlyTiedExperts


@listed(methods=(*THREE_METHODS, "extend"))
class ExactTies(Generating):
    """A router whose exact ties go one way in `forward` and another in `step`."""

    feed_forward_type = ExactlyTiedExperts


@listed()
class MaskedIds(Generating):
    """Two ids are ruled out: by −inf, and by the dtype's lowest value."""

    def run(self, tokens: Tensor, real: Tensor, state: State) -> Tensor:
        logits = super().run(tokens, real, state)
        logits[..., 7], logits[..., 8] = -torch.inf, torch.finfo(logits.dtype).min
        return logits


@listed()
class PagedCache(Paged):
    """Rotary attention on blocks that are written in place, with a prefix cache."""


@listed()
class ChunkedScan(Chunked):
    """A short convolution and linear attention, in chunks or by steps, on an immutable state."""
