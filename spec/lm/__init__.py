"""What every causal language model owes to its own uncached forward pass."""
