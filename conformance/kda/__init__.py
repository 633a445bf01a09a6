"""The checks of Kimi Delta Attention, which are those of `gdn` on its own operations."""
