"""Holds any causal language model to its own uncached forward pass of each row alone."""
