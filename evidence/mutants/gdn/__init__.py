"""Wrong implementations of the gated delta rule."""
