"""One module per command of `seqconform`."""
