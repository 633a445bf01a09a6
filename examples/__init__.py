"""Each model trained on a small task that needs its mechanism. See docs/guides/examples.md."""
