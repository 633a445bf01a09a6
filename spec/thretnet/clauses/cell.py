"""Clauses on one cell: its eight steps, and which banks and weights each branch uses."""

from seqconform.spec.thretnet import readings
from seqconform.spec.thretnet.clauses.section import BANKS, HEADS, LAYER, RETENTION, part_clauses
from seqconform.spec.thretnet.operations import CELL

CLAUSES = (
    BANKS.stated(
        "cell.visibility",
        "Of the finished banks, reasoning reads P_R, finalization reads P_F and R, and the prompt "
        "branches read none.",
        CELL,
    ),
    BANKS.reading(
        "cell.unwritten-bank",
        "A bank that nothing has written takes no part in the selection.",
        CELL,
        of=readings.UNWRITTEN_BANK,
    ),
    HEADS.stated(
        "cell.read-heads",
        "Each bank is read with the one of the five read heads that its phase and name select.",
        CELL,
    ),
    HEADS.stated(
        "cell.writers",
        "Each branch writes with its own butterflies and lifts, and with no other branch's.",
        CELL,
    ),
    HEADS.stated(
        "cell.written-pair",
        "A token's key is its key butterfly's output, and its value is its value butterfly's "
        "output after the lifts, each cut into 8 heads.",
        CELL,
        reading=readings.DIGIT_ORDER.id,
    ),
    RETENTION.stated(
        "cell.own-norm",
        "Each head of each bank's read is normalised on its own: scaling one changes nothing.",
        CELL,
    ),
    RETENTION.stated(
        "cell.output-butterfly",
        "The output butterfly is the memory's last step, after the reductions.",
        CELL,
        reading=readings.DIGIT_ORDER.id,
    ),
    LAYER.stated(
        "cell.phase-weights",
        "A cell uses the four shocks and the meta query of its own phase, and not the other's.",
        CELL,
    ),
    LAYER.stated(
        "cell.memory-steps",
        "Steps 1 to 4 are layer norm, ingress shock, memory, and egress shock added to the "
        "residual.",
        CELL,
    ),
    LAYER.stated(
        "cell.mlp-steps",
        "Steps 5 to 8 take the result of step 4 through layer norm, ingress shock, the tanh-GELU "
        "MLP, and egress shock added to the residual.",
        CELL,
    ),
    BANKS.stated(
        "cell.detached-read",
        "Finalization sends exactly no gradient to the R state, but does to the head that reads "
        "it; the prompt banks are not detached.",
        CELL,
    ),
    RETENTION.composed(
        "cell.parallel",
        "In the parallel form, a cell's output and bank follow its equations.",
        CELL,
    ),
    RETENTION.composed(
        "cell.recurrent",
        "In the recurrent form, a cell's output and bank follow its equations.",
        CELL,
    ),
    LAYER.composed(
        "cell.gradient",
        "A cell's gradients are those of its equations, with the score mass and finalization's "
        "R state held constant.",
        CELL,
    ),
    *part_clauses(LAYER, "cell", CELL, fixed=False),
)
