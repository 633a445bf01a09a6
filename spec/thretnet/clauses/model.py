"""Clauses on the language model and its initial weights."""

from seqconform.spec.section import MODEL_SIZES
from seqconform.spec.thretnet import readings
from seqconform.spec.thretnet.clauses.section import (
    BANKS,
    BUTTERFLIES,
    CLASSES,
    GEOMETRY,
    HEADS,
    LAYER,
    REGIONS,
    RETENTION,
)
from seqconform.spec.thretnet.operations import INIT, MODEL

CLAUSES = (
    LAYER.stated(
        "model.mlp",
        "In every layer and phase, the MLP has a layer norm and a shock before it, tanh-GELU "
        "inside it, and a shock and the residual after it.",
        MODEL,
    ),
    RETENTION.stated(
        "model.retention",
        "In every layer, head h of each visible bank is read with the decay 1 − 2^−(5+h), and is "
        "normalised on its own.",
        MODEL,
    ),
    BUTTERFLIES.stated(
        "model.butterflies",
        "In every layer, the butterflies are seven identity-plus-delta stages with digits "
        "0, 1, 2, 3, 2, 1, 0.",
        MODEL,
        reading=readings.DIGIT_ORDER.id,
    ),
    BUTTERFLIES.stated(
        "model.dct",
        "A layer's lifts and reductions have vectors of an orthonormal six-point DCT as their "
        "fixed bases.",
        MODEL,
    ),
    RETENTION.composed(
        "model.parallel", "`forward` gives the parallel observation's logits.", MODEL
    ),
    RETENTION.composed(
        "model.recurrent",
        "Steps from an empty state give the recurrent observation's logits.",
        MODEL,
    ),
    RETENTION.composed(
        "model.cached",
        "`prefill` and then steps give the cached observation's logits.",
        MODEL,
    ),
    RETENTION.composed(
        "model.gradient",
        "The gradients of `forward` are those of its equations, with the score mass and "
        "finalization's R state held constant.",
        MODEL,
    ),
    RETENTION.stated(
        "model.distinct-forms",
        "The parallel, recurrent and cached logits differ where the head norm's epsilon matters, "
        "and agree where it does not.",
        MODEL,
    ),
    RETENTION.stated(
        "model.prefill",
        "`prefill` takes the parallel path: its logits are those of `forward`.",
        MODEL,
        needs_weights=False,
    ),
    RETENTION.derived(
        "model.extend",
        "Any split of a row into calls of `extend` gives the logits of single steps.",
        MODEL,
        needs_weights=False,
    ),
    RETENTION.derived(
        "model.requests",
        "A request's logits depend on its own state alone, however requests are interleaved.",
        MODEL,
        needs_weights=False,
    ),
    RETENTION.state_reuse("model.state-reuse", MODEL),
    BUTTERFLIES.updates(MODEL),
    RETENTION.model_purity(MODEL),
    RETENTION.derived(
        "model.causal",
        "Changing later tokens, EORs included, leaves the earlier logits as they were.",
        MODEL,
        needs_weights=False,
    ),
    REGIONS.derived(
        "model.batch",
        "Each row of a batch gets the logits that it gets alone, wherever the EORs fall.",
        MODEL,
        needs_weights=False,
    ),
    REGIONS.stated(
        "model.cuts",
        "Running cut by cut and region by region both give the logits of `forward`.",
        MODEL,
        needs_weights=False,
    ),
    REGIONS.reading(
        "model.third-eor",
        "Scoring or stepping a third EOR is refused, with an error that says EOR.",
        MODEL,
        of=readings.BAD_INPUT,
        needs_weights=False,
    ),
    REGIONS.stated(
        "model.final-eor",
        "Generation ends at a row's third EOR and at no earlier one, and does not consume it.",
        MODEL,
    ),
    REGIONS.reading(
        "model.generate",
        "`generate` emits the argmax of the cached observation, and returns each row's state.",
        MODEL,
        of=readings.GREEDY,
    ),
    CLASSES.stated(
        "model.clock",
        "One clock runs on across the regions: a token's position does not depend on where its "
        "region began.",
        MODEL,
    ),
    CLASSES.stated(
        "model.class-phase-once",
        "Class-phase attention comes once, before layer zero: a layer that acts alone has the same "
        "effect at any depth.",
        MODEL,
    ),
    CLASSES.stated(
        "model.phase-directions",
        "The phases have distinct directions, so they differ even when their weights are equal.",
        MODEL,
    ),
    CLASSES.stated(
        "model.phase-weights",
        "Reasoning and finalization each use their own class table and vocabulary shocks.",
        MODEL,
    ),
    BANKS.stated(
        "model.visibility",
        "A layer's writers and read heads reach only the regions that read their bank; "
        "finalization sees P_R only through R.",
        MODEL,
    ),
    BANKS.stated(
        "model.detached-read",
        "A loss on finalization gives exactly no gradient to the weights that reasoning owns, and "
        "does train the head that reads R.",
        MODEL,
    ),
    HEADS.stated(
        "model.independent-heads",
        "Read heads that are loaded equal stay separate tensors, with gradients of their own.",
        MODEL,
    ),
    GEOMETRY.stated(
        "model.tied",
        "The embedding is also the output classifier: one tensor, with the gradients of both uses.",
        MODEL,
    ),
    BUTTERFLIES.stated(
        "model.fixed-bases",
        "What trains is every tensor that the document names, in float32, and no fixed basis.",
        MODEL,
    ),
    GEOMETRY.stated(
        "model.float32",
        "Logits are float32, and the arithmetic resolves a change to the weights that is too "
        "small for float16, bfloat16 or TF32.",
        MODEL,
    ),
    GEOMETRY.reading(
        "model.geometry",
        "Another geometry, or fewer than 12 classes, is refused with an error naming the field.",
        MODEL,
        of=readings.BAD_INPUT,
        needs_weights=False,
    ),
    GEOMETRY.composed("model.sizes", MODEL_SIZES, MODEL),
    *RETENTION.serving(MODEL),
    HEADS.stated(
        "init.read-heads",
        "In each layer the five read heads start as bit-identical copies of one random draw.",
        INIT,
    ),
    GEOMETRY.reading(
        "init.layout",
        "The initial weights have the layout's names and shapes, in float32.",
        INIT,
        of=readings.INITIALISATION,
    ),
    GEOMETRY.reading(
        "init.values",
        "Dense weights are separate N(0, 0.02²) draws that the seed fixes; gains are 1; deltas, "
        "shocks and biases are 0.",
        INIT,
        of=readings.INITIALISATION,
    ),
)
