"""Draws a check's cases, shrinks a failure and looks for its cause."""
