"""Scripts for working on seqconform. They are not installed."""
