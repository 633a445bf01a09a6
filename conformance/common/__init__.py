"""Strategies and properties that the checks of every architecture share."""
