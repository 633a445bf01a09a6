"""What needs transformers.

The `Seqconform...` classes put the three models into it, and importing this registers them with
its Auto classes. `wrap` and `draw_weights` are for the adapter of a model class of your own.
"""

from seqconform.impls.third_party.transformers_lm import draw_weights, wrap
from seqconform.impls.transformers_wrapper import (
    SeqconformCache,
    SeqconformConfig,
    SeqconformForCausalLM,
)

__all__ = ["SeqconformCache", "SeqconformConfig", "SeqconformForCausalLM", "draw_weights", "wrap"]
