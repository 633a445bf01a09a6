"""Right implementations of Kimi Delta Attention that round differently from `reference`."""
