"""For the adapter of your own model class, if it follows the conventions of mlx-lm."""

from seqconform.impls.third_party.mlx_lm_models import wrap

__all__ = ["wrap"]
