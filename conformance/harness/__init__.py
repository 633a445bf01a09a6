"""Runs checks against an implementation. It knows no architecture by name."""
