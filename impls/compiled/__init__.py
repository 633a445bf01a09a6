"""The same models on fused native kernels."""

from seqconform.impls.discovery import collect_operations

FRAMEWORK = "torch"
OPERATIONS = collect_operations(__name__)
