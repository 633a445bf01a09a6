"""PRISME v1 in fused C++ kernels, with the reference's parameter names."""
