"""Faults that show only in a server's hands. Each is a wrapper that suits any kernel or model."""
