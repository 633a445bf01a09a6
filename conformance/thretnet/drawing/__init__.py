"""Inputs and weights on which every path through ThRetNet matters."""
