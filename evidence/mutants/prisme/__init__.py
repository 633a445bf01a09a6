"""Wrong implementations of PRISME."""
