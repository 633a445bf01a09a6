"""Decides whether an implementation meets the spec."""
