"""Wrong implementations of ThRetNet."""
