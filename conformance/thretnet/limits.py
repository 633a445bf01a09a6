"""Every limit on a ThRetNet result. docs/tolerances.md has the measurements behind them."""

from conformance.harness.comparator import Limit

MAP = Limit("thretnet.map", 350, bfloat16=16)
ROTATION = Limit("thretnet.rotation", 600, bfloat16=16)
RETENTION = Limit("thretnet.retention", 1000, bfloat16=16)
# Once the count has stopped growing, each token rescales the state by the same factor, with the
# same rounding. Token by token, the error then grows with the length and not with its root.
LONG_RECURRENCE = Limit("thretnet.long-recurrence", 4000, bfloat16=16)
LONGEST_SHORT_RECURRENCE = 129
SELECTION = Limit("thretnet.selection", 500, bfloat16=64)
GRADIENT = Limit("thretnet.gradient", 400)
CELL = Limit("thretnet.cell", 400)
MODEL = Limit("thretnet.model", 400)
MODEL_GRADIENT = Limit("thretnet.model-gradient", 1000)
# With weights that are not ours. Freshly initialised, the model is chaotic: float32 is off by 0.7%
# on a typical short row, and by more than this 6% on about one row in ten.
OWN_WEIGHTS = Limit("thretnet.own-weights", 500_000)

# A float32 angle is off by about an epsilon of itself, so rotated results are allowed their limit
# once more for each span of this many positions.
CLOCK_SPAN = 128
CELL_CLOCK_SPAN = 32  # a cell's head norm magnifies that error

# Every gradient of a parallel read is divided by its mass. One that is less than a score's terms by
# more than this factor is rounded so coarsely that the limit grows in proportion.
ORDINARY_CANCELLATION = 16

# A result has moved if it changed by this share of its RMS, far more than rounding explains.
MOVED = 1e-3
# What moves the oracle's result by this share must move that of any faithful reading.
CLEARLY_MOVED = 0.1

# How many standard errors a moment of an initial draw may be from that of a normal distribution.
STANDARD_ERRORS = 7
