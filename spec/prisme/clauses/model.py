"""Clauses on the language model, its initial weights and its size."""

from seqconform.spec.prisme import readings
from seqconform.spec.prisme.clauses.sections import (
    ACCOUNTING,
    BYPASS,
    CACHE,
    CATALOG,
    DECODER,
    NOTATION,
    SOURCE_BANK,
    VALUES,
)
from seqconform.spec.prisme.operations import INIT, MODEL, PARAMETER_COUNT
from seqconform.spec.section import MODEL_SIZES, OWN_ARRAYS

_MODEL = (
    BYPASS.stated(
        "model.correction",
        "The logits are the head of h + Δ, where Δ reads the slots that the greedy edits left.",
        MODEL,
    ),
    SOURCE_BANK.stated(
        "model.fresh-slots",
        "Slots start afresh at each position: with both causal attentions silenced, the logits "
        "depend on the current token alone.",
        MODEL,
    ),
    CATALOG.stated(
        "model.stop-absorbing",
        "A position that has chosen STOP makes no more edits, even if one would later have Q > 0.",
        MODEL,
    ),
    CATALOG.composed(
        "model.no-resuming",
        "A position that stops after some edits has the logits of those edits, though a later "
        "step would offer it more.",
        MODEL,
    ),
    VALUES.stated(
        "model.stop-tie",
        "In `forward` and in decoding too, a largest Q of exactly 0 means STOP, and one just above "
        "0 an edit.",
        MODEL,
    ),
    VALUES.stated(
        "model.cost",
        "In `forward` and in decoding too, λ times a positive analytic cost counts against every "
        "edit, and the learned ĉ does not.",
        MODEL,
    ),
    VALUES.reading(
        "model.edit-tie",
        "In `forward` and in decoding too, the lowest id wins among edits of exactly equal Q.",
        MODEL,
        of=readings.EQUAL_EDITS,
    ),
    NOTATION.stated(
        "model.budget",
        "A position that never chooses STOP makes exactly `max_budget` edits, and so at most 8.",
        MODEL,
    ),
    CACHE.stated(
        "model.causal",
        "The logits at a position depend on no later token, and not on the length of the row.",
        MODEL,
        needs_weights=False,
    ),
    CACHE.derived(
        "model.batch",
        "Each row of a batch gets the logits that it gets alone, wherever the others stop.",
        MODEL,
        needs_weights=False,
    ),
    CACHE.protocol(
        "model.independent-calls",
        "`forward` depends on no earlier call, and no call changes an argument or an earlier "
        "result.",
        MODEL,
        reason=OWN_ARRAYS,
        needs_weights=False,
    ),
    VALUES.composed(
        "model.equations",
        "`forward` gives the equations' logits. At a near-tie, either action's will do.",
        MODEL,
    ),
    VALUES.composed(
        "model.sizes",
        MODEL_SIZES,
        MODEL,
    ),
    VALUES.updates(MODEL),
    VALUES.composed(
        "model.trace",
        "Each traced action is the best within rounding, has the equations' Q, and leads to the "
        "logits returned.",
        MODEL,
    ),
    BYPASS.reading(
        "model.gradient",
        "The gradients of `forward` are those of its equations with the actions held constant, so "
        "the controller gets none.",
        MODEL,
        of=readings.GRADIENTS,
    ),
    BYPASS.reading(
        "model.first-gradient",
        "U gets its gradient while it is still zero, so that training can leave the bypass.",
        MODEL,
        of=readings.GRADIENTS,
    ),
    NOTATION.reading(
        "model.bad-config",
        "A budget above 8, an odd w or heads that do not divide are refused, naming the field.",
        MODEL,
        of=readings.BAD_INPUT,
        needs_weights=False,
    ),
    DECODER.reading(
        "model.bad-token",
        "Every method refuses a token outside the vocabulary, with an error that says `tokens`.",
        MODEL,
        of=readings.BAD_INPUT,
        needs_weights=False,
    ),
)

_BYPASS = (
    BYPASS.stated(
        "bypass.budget-zero",
        "At budget 0 the logits are the backbone's: no setting or weight of the workspace changes "
        "a bit of them.",
        MODEL,
        needs_weights=False,
    ),
    BYPASS.stated(
        "bypass.no-slots",
        "At budget 0 no slots are allocated.",
        MODEL,
        needs_weights=False,
    ),
    BYPASS.stated(
        "bypass.no-edit",
        "A position that makes no edit has the bits of budget 0, whatever the others do.",
        MODEL,
    ),
    BYPASS.stated(
        "bypass.zero-output",
        "With U = 0 every position has the bits of budget 0, however many edits it makes.",
        MODEL,
    ),
)

_CACHE = (
    CACHE.stated(
        "cache.step",
        "Decoding one token at a time gives the logits of `forward` within 1e-4.",
        MODEL,
        needs_weights=False,
    ),
    CACHE.stated(
        "cache.split",
        "Any split of a row into calls of `extend` and `step` gives the logits of `forward` within "
        "1e-4.",
        MODEL,
        needs_weights=False,
    ),
    CACHE.derived(
        "cache.trace",
        "A split row takes the actions of the whole row, with the same Q, up to a near-tie.",
        MODEL,
        needs_weights=False,
    ),
    CACHE.stated(
        "cache.requests",
        "Requests share no cache: their logits are the same however their calls are interleaved.",
        MODEL,
        needs_weights=False,
    ),
    CACHE.state_reuse("cache.reuse", MODEL),
    CACHE.stated(
        "cache.read-only",
        "Edits write to neither cache, nor to H or z: decoding reads the bank that the backbone "
        "alone defines.",
        MODEL,
    ),
    CACHE.composed(
        "cache.equations",
        "Decoding gives the equations' logits. At a near-tie, either action's will do.",
        MODEL,
    ),
)

_WEIGHTS = (
    BYPASS.stated("init.zero-output", "U is zero in an untrained model.", INIT),
    ACCOUNTING.reading(
        "init.values",
        "The initial weights follow the layout. Norm weights are 1, biases are 0, and the other "
        "tensors but U are separate N(0, 0.02²) draws that the seed fixes. The controller's "
        "heads may instead be zero.",
        INIT,
        of=readings.INITIALISATION,
    ),
    ACCOUNTING.reading(
        "count.published",
        "At our three reconstructed presets, the workspace and controller have the document's "
        "2,631,173, 10,505,221 and 21,655,813 parameters.",
        PARAMETER_COUNT,
        of=readings.GEOMETRY,
    ),
    ACCOUNTING.reading(
        "count.workspace",
        "At any size they have 4dw + Mw + 10w² + 6w·f_w + d + 19w + 5 parameters.",
        PARAMETER_COUNT,
        of=readings.GEOMETRY,
    ),
    DECODER.reading(
        "count.backbone",
        "The backbone has the parameters of a Llama without biases, with one embedding matrix.",
        PARAMETER_COUNT,
        of=readings.GEOMETRY,
    ),
    ACCOUNTING.reading(
        "count.brief",
        "At our three reconstructed presets, the brief's formula gives the document's 3,088,260, "
        "12,336,900 and 25,779,844.",
        PARAMETER_COUNT,
        of=readings.GEOMETRY,
        subject="document",
    ),
)

CLAUSES = (*_MODEL, *_BYPASS, *_CACHE, *CACHE.serving(MODEL), *_WEIGHTS)
