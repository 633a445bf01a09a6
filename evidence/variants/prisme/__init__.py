"""Right implementations of PRISME that round differently."""
