"""Every tolerance of PRISME's checks. docs/prisme.md gives the measurements behind them."""

from conformance.harness.comparator import Bound, Limit

BACKBONE = Limit("prisme.backbone", 1000)
PROJECTION = Limit("prisme.projection", 200)
READOUT = Limit("prisme.readout", 300)
EDIT = Limit("prisme.edit", 300)
CONTROLLER = Limit("prisme.controller", 300)
FORMULA = Limit("prisme.formula", 100)  # a few operations on the implementation's own results
MODEL = Limit("prisme.model", 1500)
VALUES = Limit("prisme.values", 1500)  # Q inside the model; twice this is a near-tie
GRADIENT = Limit("prisme.gradient", 1500)
CACHE = Bound("prisme.cache", 1e-4)
