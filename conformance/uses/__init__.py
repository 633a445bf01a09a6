"""The checks of the ways of use, which every kernel and model of every spec gets."""
