"""Faults that only a training loop shows, each of which any kernel or any model can have."""
