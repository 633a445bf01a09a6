"""Clauses on the decoder alone."""

from seqconform.spec.prisme import readings
from seqconform.spec.prisme.clauses.sections import DECODER, large_scores, part_clauses
from seqconform.spec.prisme.operations import BACKBONE

CLAUSES = (
    DECODER.stated(
        "backbone.layers",
        "Each layer adds attention and then a SwiGLU to the stream, each after its own RMSNorm.",
        BACKBONE,
    ),
    DECODER.stated(
        "backbone.tied",
        "The logits are the embedding matrix times the last hidden state, after one final RMSNorm.",
        BACKBONE,
    ),
    DECODER.stated(
        "backbone.rotary",
        "Queries and keys are rotated by position with base 10⁴, in heads of 64 channels.",
        BACKBONE,
    ),
    DECODER.derived(
        "backbone.long-rows",
        "Positions stay distinct, and attention reaches the first token, in a row of over 2048.",
        BACKBONE,
    ),
    DECODER.stated(
        "backbone.causal",
        "The logits at a position depend on no later token, and not on the length of the row.",
        BACKBONE,
    ),
    DECODER.derived(
        "backbone.batch", "Each row of a batch gets the logits that it gets alone.", BACKBONE
    ),
    DECODER.reading(
        "backbone.rotary-pairs",
        "In a head of D channels, channel i turns with channel i + D/2.",
        BACKBONE,
        of=readings.ROTARY_PAIRS,
    ),
    DECODER.reading(
        "backbone.grouped-heads",
        "Consecutive query heads share a key and value head.",
        BACKBONE,
        of=readings.HEAD_GROUPS,
    ),
    DECODER.reading(
        "backbone.norm-epsilon",
        "Every norm adds 1e-6 to the mean square, which shows when the stream is tiny.",
        BACKBONE,
        of=readings.NORM_EPSILON,
    ),
    DECODER.composed(
        "backbone.equations",
        "The logits are those of the equations, at every size, length and magnitude.",
        BACKBONE,
    ),
    DECODER.reading(
        "backbone.bad-token",
        "A token outside the vocabulary is refused, with an error that says `tokens`.",
        BACKBONE,
        of=readings.BAD_INPUT,
    ),
    large_scores(DECODER, BACKBONE, "backbone"),
    *part_clauses(DECODER, BACKBONE, "backbone"),
)
