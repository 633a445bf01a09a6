"""The checks of the gated delta rule. Of seqconform, they import the public API alone."""
