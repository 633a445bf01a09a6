"""How far a right implementation may be from the equations. docs/tolerances.md has the evidence."""

from conformance.harness.comparator import Bound, Limit

SCAN = Limit("prizma.scan", 1_200, bfloat16=64)
SCAN_GRADIENT = Limit("prizma.scan-gradient", 1_200)
FEATURES = Limit("prizma.features", 200)
WINDOW = Limit("prizma.window", 200, bfloat16=16)
# A score near 100 is itself rounded by dozens of epsilons, which the softmax passes on.
LARGE_SCORES = Limit("prizma.window-large-scores", 2_000, bfloat16=64)
CONV = Limit("prizma.conv", 200)
PART_GRADIENT = Limit("prizma.part-gradient", 400)
# Rotary angles in float32, as the authors have them, cost up to 650 epsilons by position 1,030.
MODEL = Limit("prizma.model", 3_000)
MODEL_GRADIENT = Limit("prizma.model-gradient", 2_000)
STEP = Bound("prizma.step", 1e-4)
