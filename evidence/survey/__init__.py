"""Grades every causal model type of transformers and mlx-lm as `lm`, and tabulates them."""
