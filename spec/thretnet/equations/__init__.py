"""The executable definition of ThRetNet, in NumPy float64."""
