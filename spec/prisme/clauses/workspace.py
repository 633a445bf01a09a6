"""Clauses on the ways into and out of the workspace: the bank and the readout."""

from seqconform.spec.prisme import readings
from seqconform.spec.prisme.clauses.sections import BYPASS, SOURCE_BANK, large_scores, part_clauses
from seqconform.spec.prisme.operations import BANK, READOUT

BANK_CLAUSES = (
    SOURCE_BANK.stated(
        "bank.projections",
        "K, V and z are three projections of each position's hidden state, after the bank's norm.",
        BANK,
    ),
    SOURCE_BANK.stated(
        "bank.first-slots", "Each of a position's 16 slots starts as its embedding plus z.", BANK
    ),
    SOURCE_BANK.reading(
        "bank.norm-epsilon",
        "The bank's norm adds 1e-6 to the mean square, which shows when H is tiny or zero.",
        BANK,
        of=readings.NORM_EPSILON,
    ),
    *part_clauses(SOURCE_BANK, BANK, "bank"),
)

READOUT_CLAUSES = (
    BYPASS.stated(
        "readout.formula",
        "Δ is U (r(S_final) − r(S0)), where r averages the slots by one softmax of z's query "
        "against their keys, scaled by 1/√w.",
        READOUT,
    ),
    BYPASS.derived(
        "readout.differential",
        "Slots that did not change give no correction, and undoing a change gives its negative.",
        READOUT,
    ),
    large_scores(BYPASS, READOUT, "readout"),
    *part_clauses(BYPASS, READOUT, "readout"),
)
