"""Kimi Delta Attention: the gated delta rule with a decay for each key channel."""
