"""The same models with fused kernels and torch.compile."""

from impls.discovery import collect_operations

FRAMEWORK = "torch"
OPERATIONS = collect_operations(__name__)
