"""The fixed bases of the lifts and the reductions."""

import numpy as np

from seqconform.spec.tensor import Array
from seqconform.spec.thretnet.geometry import LIFTED, RADIX


def dct_vectors() -> Array:
    """The orthonormal six-point DCT-II vectors, as rows, from the lowest."""
    frequency, point = np.ogrid[:LIFTED, :LIFTED]
    length = np.sqrt(np.where(frequency == 0, 1, 2) / LIFTED)
    return length * np.cos(np.pi * (point + 0.5) * frequency / LIFTED)


def lift_basis() -> Array:
    """The first four of those, as the columns of a [6, 4] matrix."""
    return dct_vectors()[:RADIX].T.copy()


def reduction_basis() -> Array:
    """The [4, 6] matrix that undoes `lift_basis`."""
    return lift_basis().T
