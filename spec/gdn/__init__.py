"""The gated delta rule as libraries ship it. Of seqconform, it imports the public API alone."""
