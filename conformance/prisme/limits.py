"""Every tolerance of PRISME's checks. docs/tolerances.md gives the measurements behind them."""

from conformance.harness.comparator import Bound, Limit

FORMULA = Limit("prisme.formula", 32)  # a few operations, mostly on the implementation's results
PROJECTION = Limit("prisme.projection", 200)
CONTROLLER = Limit("prisme.controller", 200)
EDIT = Limit("prisme.edit", 400)
READOUT = Limit("prisme.readout", 400)
BACKBONE = Limit("prisme.backbone", 800)
LARGE = Limit("prisme.large", 5000)  # scores near 100 or angles near 2000, which round coarsely
MODEL = Limit("prisme.model", 700)
VALUES = Limit("prisme.values", 400)  # Q inside the model; twice this is a near-tie
GRADIENT = Limit("prisme.gradient", 600)
CACHE = Bound("prisme.cache", 1e-4)
