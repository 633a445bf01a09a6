"""Clauses on the schedule, and on the maps that act on each position alone."""

from seqconform.spec.thretnet import operations as op
from seqconform.spec.thretnet import readings
from seqconform.spec.thretnet.clauses.section import (
    BUTTERFLIES,
    CLASSES,
    HEADS,
    LAYER,
    REGIONS,
    RETENTION,
    part_clauses,
)

CLAUSES = (
    REGIONS.stated(
        "regions.split",
        "The prompt ends before the first EOR, reasoning begins with it, and the tokens after the "
        "second EOR are finalization, in each row on its own.",
        op.REGIONS,
    ),
    REGIONS.reading(
        "regions.second-eor",
        "The second EOR belongs to the region that `second_eor` names.",
        op.REGIONS,
        of=readings.SECOND_EOR,
    ),
    REGIONS.reading(
        "regions.third-eor",
        "A row with a third EOR is refused, with an error that says EOR.",
        op.REGIONS,
        of=readings.BAD_INPUT,
    ),
    REGIONS.stated(
        "cuts.schedule",
        "There are 15 cuts, and cut c holds those of P_c, R_(c−1) and F_(c−2) that exist.",
        op.CUTS,
    ),
    REGIONS.derived(
        "cuts.dependencies",
        "The cuts hold each of the 39 cells once, each in the first cut after all that it needs.",
        op.CUTS,
    ),
    LAYER.stated(
        "shock.equation",
        "A shock adds its offset and then multiplies by 1 plus its scale delta.",
        op.SHOCK,
    ),
    LAYER.derived("shock.gradient", "A shock's gradients are those of its equation.", op.SHOCK),
    BUTTERFLIES.stated(
        "butterfly.equation",
        "A butterfly is seven radix-4 stages with digits 0, 1, 2, 3, 2, 1, 0, each the identity "
        "plus its delta.",
        op.BUTTERFLY,
        reading=readings.DIGIT_ORDER.id,
    ),
    BUTTERFLIES.reading(
        "butterfly.digit-order",
        "A stage with digit s mixes channels that lie 4^s apart.",
        op.BUTTERFLY,
        of=readings.DIGIT_ORDER,
    ),
    BUTTERFLIES.stated(
        "butterfly.identity", "With zero deltas a butterfly is exactly the identity.", op.BUTTERFLY
    ),
    BUTTERFLIES.derived("butterfly.linear", "A butterfly is linear in its input.", op.BUTTERFLY),
    BUTTERFLIES.derived(
        "butterfly.reach", "Each of the 256 inputs reaches each of the 256 outputs.", op.BUTTERFLY
    ),
    BUTTERFLIES.derived(
        "butterfly.gradient",
        "A butterfly's gradients are those of its equation.",
        op.BUTTERFLY,
        reading=readings.DIGIT_ORDER.id,
    ),
    BUTTERFLIES.stated(
        "lift.orthonormal",
        "With zero deltas each lift is a 6-by-4 matrix with orthonormal columns, and so preserves "
        "the norm.",
        op.LIFT,
    ),
    BUTTERFLIES.stated(
        "lift.dct",
        "With zero deltas the columns of each lift are vectors of an orthonormal six-point DCT.",
        op.LIFT,
    ),
    HEADS.stated(
        "lift.independent",
        "The 64 lifts are independent: a group's inputs and delta affect its six outputs alone.",
        op.LIFT,
    ),
    HEADS.reading(
        "lift.norm",
        "A rescaled lift preserves each group's norm whatever its delta.",
        op.LIFT,
        of=readings.LIFT_NORM,
    ),
    BUTTERFLIES.composed(
        "lift.equation",
        "A lift multiplies by the four lowest DCT-II vectors plus its delta, and may rescale.",
        op.LIFT,
    ),
    BUTTERFLIES.composed(
        "lift.gradient",
        "A lift's gradients are those of its equation, rescaling included.",
        op.LIFT,
    ),
    BUTTERFLIES.stated(
        "reduction.orthonormal",
        "With zero deltas each reduction is a 4-by-6 matrix with orthonormal rows.",
        op.REDUCTION,
    ),
    BUTTERFLIES.stated(
        "reduction.dct",
        "With zero deltas the rows of each reduction are vectors of an orthonormal six-point DCT.",
        op.REDUCTION,
    ),
    RETENTION.stated(
        "reduction.independent",
        "The 64 reductions are independent: a group's inputs and delta affect its four outputs "
        "alone.",
        op.REDUCTION,
    ),
    BUTTERFLIES.composed(
        "reduction.equation",
        "A reduction multiplies by the transpose of the lift's basis plus its delta.",
        op.REDUCTION,
    ),
    BUTTERFLIES.composed(
        "reduction.gradient",
        "A reduction's gradients are those of its equation.",
        op.REDUCTION,
    ),
    CLASSES.stated(
        "class-phase.unit",
        "Each token's class coefficients have unit Euclidean length.",
        op.CLASS_PHASE,
    ),
    CLASSES.stated(
        "class-phase.rotation",
        "The result is the table blended by the coefficients and then rotated: it has the blend's "
        "length, and turns with the clock and with the phase direction.",
        op.CLASS_PHASE,
    ),
    CLASSES.composed(
        "class-phase.equation",
        "The coefficients are the normalised linear scores, and the blend turns by the rotary "
        "angles times the direction.",
        op.CLASS_PHASE,
    ),
    CLASSES.composed(
        "class-phase.gradient",
        "Class-phase attention's gradients are those of its equation.",
        op.CLASS_PHASE,
    ),
    *REGIONS.purity("regions", op.REGIONS),
    REGIONS.sizes("regions", op.REGIONS, fixed=False),
    *part_clauses(LAYER, "shock", op.SHOCK),
    *part_clauses(BUTTERFLIES, "butterfly", op.BUTTERFLY, reading=readings.DIGIT_ORDER.id),
    *part_clauses(BUTTERFLIES, "lift", op.LIFT, fixed=False),
    *part_clauses(BUTTERFLIES, "reduction", op.REDUCTION, fixed=False),
    *part_clauses(CLASSES, "class-phase", op.CLASS_PHASE, fixed=False),
)
