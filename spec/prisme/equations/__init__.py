"""The executable definition of PRISME, in float64. Weights go by their full checkpoint names."""
