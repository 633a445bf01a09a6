"""Reads the user's checkpoints and configs, and holds them to a spec."""
