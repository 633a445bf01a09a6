"""Right implementations of the gated delta rule that round differently from `reference`."""
