"""Eager PyTorch that reads like the documents."""

from seqconform.impls.discovery import collect_operations

FRAMEWORK = "torch"
THREAD_SAFE = True
OPERATIONS = collect_operations(__name__)
