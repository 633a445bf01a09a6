"""Implementations to grade, and to use."""
