"""For the adapter of your own model class, if it follows the conventions of transformers."""

from seqconform.impls.third_party.transformers_lm import draw_weights, wrap

__all__ = ["draw_weights", "wrap"]
