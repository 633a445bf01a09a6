"""Wrong implementations of Prizma-Seq."""
