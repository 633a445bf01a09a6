"""The checks of PRISME v1's clauses."""
