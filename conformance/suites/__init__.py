"""Pairs each spec with its checks, whether it is built in or a plug-in."""
