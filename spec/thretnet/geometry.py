"""The sizes and constants that no config can change."""

import numpy as np

from seqconform.spec.tensor import Array

WIDTH = 256
LAYERS = 13
HEADS = 8
KEY_WIDTH = 32
VALUE_WIDTH = 48
READ_WIDTH = HEADS * VALUE_WIDTH
MLP_WIDTH = 512
MIN_CLASSES = 12

RADIX = 4
GROUPS = WIDTH // RADIX
LIFTED = READ_WIDTH // GROUPS
STAGE_DIGITS = (0, 1, 2, 3, 2, 1, 0)

DECAYS = tuple(1 - 2.0 ** -(5 + head) for head in range(HEADS))
RMS_EPSILON = 1e-5

# The document leaves the rest open; readings.py has the reasons.
META_WIDTH = 32
LAYER_NORM_EPSILON = 1e-5
LIFT_EPSILON = 1e-12
CLASS_NORM_FLOOR = 1e-12
SCORE_MASS_RANGE = (1.0, 5e4)
ROTARY_BASE = 10_000.0
INIT_STD = 0.02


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
