"""Right implementations of Prizma-Seq that round differently from `reference`."""
