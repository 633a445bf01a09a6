"""The process that hosts an adapter.

It may run in the user's own environment, so it imports only the standard library, NumPy and its
own modules (relatively), and keeps to what Python 3.9 can run.
"""
