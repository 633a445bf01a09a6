"""Clauses on the values of the actions, and on the choice between them."""

from seqconform.spec.prisme import readings
from seqconform.spec.prisme.clauses.sections import VALUES, part_clauses
from seqconform.spec.prisme.operations import CONTROLLER

CLAUSES = (
    VALUES.stated(
        "controller.action-features",
        "An edit's ĝ and log σ̂ are heads on SiLU(u + W_s s + k_emb[k]), where s is the mean of "
        "its slots.",
        CONTROLLER,
    ),
    VALUES.stated(
        "controller.target-free",
        "An edit's heads depend on its own slots and its position's z, and on no other slot, "
        "position or row.",
        CONTROLLER,
    ),
    VALUES.stated(
        "controller.value",
        "An edit's Q is ĝ − λ c(a) − κ σ̂. The learned ĉ and harm take no part in it.",
        CONTROLLER,
    ),
    VALUES.stated("controller.stop-value", "Q(STOP) is exactly 0.", CONTROLLER),
    VALUES.stated(
        "controller.greedy",
        "The choice is an edit of largest Q if that is positive, and STOP otherwise.",
        CONTROLLER,
    ),
    VALUES.stated(
        "controller.stop-tie",
        "A largest Q of exactly 0 means STOP, and one just above 0 means an edit.",
        CONTROLLER,
    ),
    VALUES.stated(
        "controller.analytic-cost",
        "c(a) is positive, is larger for a pair than for a single, and depends on no weight.",
        CONTROLLER,
    ),
    VALUES.derived(
        "controller.causal-cost",
        "The cost at a position does not depend on which other positions are in the call.",
        CONTROLLER,
    ),
    VALUES.composed(
        "controller.heads",
        "All four heads are those of the equations, with u computed from z, step and remaining.",
        CONTROLLER,
    ),
    VALUES.composed(
        "controller.cost",
        "c(a) is the edit's multiply-adds over the backbone's, at the token's position.",
        CONTROLLER,
    ),
    VALUES.reading(
        "controller.edit-tie",
        "Of several edits with the same largest Q, the one with the lowest id is chosen.",
        CONTROLLER,
        of=readings.EQUAL_EDITS,
    ),
    *part_clauses(VALUES, CONTROLLER, "controller"),
)
