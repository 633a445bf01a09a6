"""Clauses on retention, and on selecting among the banks' reads."""

from seqconform.spec.thretnet import operations as op
from seqconform.spec.thretnet.clauses.section import BANKS, RETENTION, part_clauses

_DECAY = "In head h, an impulse fades by 1 − 2^−(5+h) per token against a later one."
_BOTH_FORMS = (op.PARALLEL_RETENTION, op.RECURRENT_RETENTION, op.HEAD_NORM)

CLAUSES = (
    RETENTION.stated("decayed-sum.decay", _DECAY, op.DECAYED_SUM),
    RETENTION.derived(
        "decayed-sum.equation",
        "Token t sums the values up to its own, each times its query-key product and its decay.",
        op.DECAYED_SUM,
    ),
    RETENTION.derived(
        "decayed-sum.gradient",
        "The decayed sum's gradients are those of its equation.",
        op.DECAYED_SUM,
    ),
    RETENTION.stated("parallel.decay", _DECAY, op.PARALLEL_RETENTION),
    RETENTION.derived(
        "parallel.direction",
        "A parallel read is a positive multiple of the causal, normalised RetNet read.",
        op.PARALLEL_RETENTION,
    ),
    RETENTION.stated(
        "parallel.mass",
        "Where the scores share one sign and their mass is above 1, the read is divided by it.",
        op.PARALLEL_RETENTION,
    ),
    RETENTION.stated(
        "parallel.detached-mass",
        "Gradients treat the score mass as a constant, and otherwise follow the equation.",
        op.PARALLEL_RETENTION,
    ),
    RETENTION.composed(
        "parallel.equation",
        "The score mass is the sum of the absolute scores, clamped to [1, 5e4].",
        op.PARALLEL_RETENTION,
    ),
    RETENTION.composed(
        "parallel.gradient",
        "With scores of both signs and a clamped mass, gradients still follow the equation.",
        op.PARALLEL_RETENTION,
    ),
    RETENTION.stated("recurrent.decay", _DECAY, op.RECURRENT_RETENTION),
    RETENTION.stated(
        "recurrent.equation",
        "Each token is written to the normalised state, which is then read with no score mass; "
        "the final state and count are returned.",
        op.RECURRENT_RETENTION,
    ),
    RETENTION.derived(
        "recurrent.split",
        "Any split of a sequence into calls gives the reads, state and count of the whole.",
        op.RECURRENT_RETENTION,
    ),
    RETENTION.derived(
        "recurrent.gradient",
        "The recurrence's gradients are those of its equation, through both states too.",
        op.RECURRENT_RETENTION,
    ),
    RETENTION.stated(
        "frozen.equation", "A frozen read is the query times the retained state.", op.FROZEN_READ
    ),
    RETENTION.derived(
        "frozen.gradient", "A frozen read's gradients are those of that product.", op.FROZEN_READ
    ),
    RETENTION.stated(
        "head-norm.equation",
        "Each head's read is divided by its root mean square, with epsilon 1e-5.",
        op.HEAD_NORM,
    ),
    RETENTION.derived(
        "head-norm.gradient", "The head norm's gradient is that of its equation.", op.HEAD_NORM
    ),
    RETENTION.derived(
        "forms.gap",
        "After the head norm, the forms differ as r / sqrt(mean r² + ε m²) differs from "
        "r / sqrt(mean r² + ε), where m is the score mass.",
        *_BOTH_FORMS,
    ),
    RETENTION.stated(
        "forms.limit",
        "The gap between the forms vanishes as epsilon becomes small against the values.",
        *_BOTH_FORMS,
    ),
    RETENTION.stated(
        "selection.shares",
        "The visible banks' shares are positive and sum to 1, which leaves none for a null bank.",
        op.SELECT_BANKS,
    ),
    BANKS.stated(
        "selection.invisible",
        "A bank that is not visible has no share, and its read changes nothing.",
        op.SELECT_BANKS,
    ),
    RETENTION.stated(
        "selection.own-norm",
        "Each bank's read is normalised on its own, head by head, before the shares mix them.",
        op.SELECT_BANKS,
    ),
    RETENTION.composed(
        "selection.equation",
        "The shares are the softmax of the meta query's scaled dot products with the meta keys.",
        op.SELECT_BANKS,
    ),
    RETENTION.composed(
        "selection.gradient",
        "Selection's gradients are those of its equation.",
        op.SELECT_BANKS,
    ),
    *part_clauses(RETENTION, "decayed-sum", op.DECAYED_SUM),
    *part_clauses(RETENTION, "parallel", op.PARALLEL_RETENTION),
    *part_clauses(RETENTION, "recurrent", op.RECURRENT_RETENTION),
    *part_clauses(RETENTION, "frozen", op.FROZEN_READ),
    *part_clauses(RETENTION, "head-norm", op.HEAD_NORM),
    *part_clauses(RETENTION, "selection", op.SELECT_BANKS, fixed=False),
)
