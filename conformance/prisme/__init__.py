"""The checks of PRISME v1, one for each clause."""
