"""Prizma-Seq on native kernels, with the reference's parameters, states and checkpoints."""
