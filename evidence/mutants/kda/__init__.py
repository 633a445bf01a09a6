"""Wrong implementations of Kimi Delta Attention."""
