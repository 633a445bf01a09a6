"""Right implementations of ThRetNet whose rounding differs from the reference's."""
