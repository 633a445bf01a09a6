"""What the document leaves open, and where it is at odds with itself."""

from seqconform.spec.clause import Erratum, Reading

SECOND_EOR = Reading(
    id="thretnet.second-eor",
    point="The region of the second EOR",
    choice='It is the last reasoning token. With second_eor="finalization" it opens finalization.',
    reason="It changes the processing that is subsequent to it, which may or may not include it.",
    field="second_eor",
)
BAD_INPUT = Reading(
    id="thretnet.bad-input",
    point="A third EOR in the input, or another geometry",
    choice="A ValueError that names the cause.",
    reason="The document defines no result for either, and a guessed one would hide the mistake.",
)
UNWRITTEN_BANK = Reading(
    id="thretnet.unwritten-bank",
    point="A bank that nothing has written",
    choice="It is not visible, so a row may have an empty prompt.",
    reason="Giving it a share of the softmax would make it the null bank that is ruled out.",
    others={"visible": "It reads as zeros, and keeps its share of the softmax."},
    operations=("thretnet.cell",),
)
PROMPT_LOGITS = Reading(
    id="thretnet.prompt-logits",
    point="Which prompt branch is decoded",
    choice="The reasoning-owned one. Each branch reads its own bank with its phase's read head.",
    reason="Reasoning continues the prompt, and the five read heads include none for the prompt.",
    others={"finalization": "The finalization-owned one."},
    operations=("thretnet.cell",),
)
LIFT_NORM = Reading(
    id="thretnet.lift-norm",
    point="How a lift with a trained delta preserves the norm",
    choice='Each six is rescaled to the length of its four. With lift_norm="at_init" it is not.',
    reason="An orthonormal basis plus a delta is not orthonormal; rescaling keeps the claim true.",
    field="lift_norm",
)
DCT_COLUMNS = Reading(
    id="thretnet.dct-columns",
    point="Which DCT columns are the fixed bases",
    choice="The four lowest DCT-II vectors for a lift, and their transpose for a reduction.",
    reason="DCT-II is the usual DCT, and with the transpose an untrained reduction undoes a lift.",
    others={
        "highest": "The four highest DCT-II vectors, in rising order, and their transpose.",
        "matrix-corner": "With the DCT-II vectors as the rows of C: C[:, :4] for a lift, and "
        "C[:4] for a reduction.",
    },
    operations=("thretnet.lift", "thretnet.reduction"),
)
OWN_DELTAS = Reading(
    id="thretnet.shared-butterflies",
    point='Whether "the same" butterfly means the same weights',
    choice="Key writers, value writers and the output share a structure, and have separate deltas.",
    reason="Shared deltas would tie keys to values, and the output to one of four writers.",
    others={
        "key-and-value": "A value writer uses its key writer's butterfly.",
        "values-and-output": "A layer's four value writers all use its output butterfly.",
    },
    operations=("thretnet.cell",),
)
DIGIT_ORDER = Reading(
    id="thretnet.digit-order",
    point="Which end of a channel's index is digit 0",
    choice="The least significant: a stage with digit s mixes channels that lie 4^s apart.",
    reason="Digits are usually numbered by their powers of the radix.",
    others={
        "most-significant": "They lie 4^(3 − s) apart. Groups still go by their lowest channel."
    },
    operations=("thretnet.butterfly",),
)
SCORE_MASS = Reading(
    id="thretnet.score-mass",
    point="The absolute score mass",
    choice="The sum of the absolute scores, clamped to [1, 5e4].",
    reason="It is the form in the torchscale repository.",
    others={"absolute-sum": "The absolute value of the sum, at least 1, as in torchscale 0.3.0."},
    operations=("thretnet.parallel_retention", "thretnet.recurrent_retention"),
)
FROZEN_READ = Reading(
    id="thretnet.frozen-read",
    point="Whether a frozen bank decays, or its read has a score mass",
    choice="Neither: the read is the query times the state that the last write left.",
    reason="The document gives that product and no more, and a state holds no scores to sum.",
    others={"decaying": "The nth token of a region reads a frozen bank times γ^n."},
    operations=("thretnet.frozen_read",),
)
META = Reading(
    id="thretnet.meta",
    point="The meta query and the meta keys",
    choice="Linear maps to 32 values, from the cell's shocked input by phase and from each "
    "normalised read for all phases. One softmax per token takes their scaled dot products.",
    reason="It is ordinary attention over the banks, and selects one 384-wide value as described.",
    others={"unscaled": "The dot products are not divided by √32."},
    operations=("thretnet.select_banks",),
)
CLOCK = Reading(
    id="thretnet.clock",
    point="How the position clock acts",
    choice="Adjacent pairs in each 32 channels turn by t · 10000^(−i/16), for queries, keys and "
    "class vectors alike.",
    reason="RetNet rotates its queries and keys, and the clock is said to be the same throughout "
    "the model.",
    others={"halves": "Channels i and i + 16 turn together, which is the other rotary layout."},
    operations=("thretnet.class_phase", "thretnet.cell"),
)
KEY_SCALE = Reading(
    id="thretnet.key-scale",
    point="Whether keys are scaled",
    choice="They are divided by √32.",
    reason="RetNet scales its keys.",
    others={"unscaled": "They are not: the scale is missing."},
    operations=("thretnet.cell",),
)
CLASS_PHASE = Reading(
    id="thretnet.class-phase",
    point="The class coefficients and the phase directions",
    choice="A linear classifier's scores over their length. The angle's sign is +1 for reasoning "
    "and −1 for finalization.",
    reason="Nothing simpler has unit length, and fixed directions stay distinct under training.",
    others={"reversed": "The model gives reasoning −1 and finalization +1."},
    operations=("thretnet.class_phase",),
)
VOCABULARY_SHOCK = Reading(
    id="thretnet.vocabulary-shock",
    point="Where the vocabulary shock sits",
    choice="One before the classifier, and another before the decoder.",
    reason="It mirrors a cell's ingress and egress pairs, and leaves the class vector to be added "
    "to the embedding itself.",
    others={"on-the-stream": "The class vector is added to the shocked embedding."},
    operations=("thretnet.model",),
)
FINAL_NORM = Reading(
    id="thretnet.final-norm",
    point="Whether the last layer's stream is normalised",
    choice="A layer norm comes before the decoder's shock.",
    reason="A stack that normalises its inputs needs a norm at its end.",
    others={"none": "There is no such norm."},
    operations=("thretnet.model",),
)
LAYER_NORM = Reading(
    id="thretnet.layer-norm",
    point="The form of a layer norm",
    choice="It has epsilon 1e-5, and a gain and a bias that the phases share.",
    reason="These are PyTorch's defaults.",
    others={"1e-6": "Its epsilon is 1e-6."},
    operations=("thretnet.cell",),
)
BIASES = Reading(
    id="thretnet.biases",
    point="Which other parts have biases or gates",
    choice="The MLP has biases, which the phases share. Nothing else has one, and retention has no "
    "output gate.",
    reason="It is PyTorch's default for the part named, and no unnamed part is added.",
    others={"none": "The MLP has none either."},
    operations=("thretnet.cell",),
)
INITIALISATION = Reading(
    id="thretnet.initialisation",
    point="Tensor names and initial values",
    choice="The names in weights.py. Dense weights are N(0, 0.02²), gains 1, and all else 0.",
    reason="The document gives neither. Zero deltas start every part at its fixed base.",
)
GREEDY = Reading(
    id="thretnet.greedy",
    point="How generation picks a token",
    choice="The argmax. Every token but the final EOR is consumed, and a finished row stays still.",
    reason="A greedy choice can be graded exactly, and sampling can be built on `step`.",
)

READINGS = (
    SECOND_EOR,
    BAD_INPUT,
    UNWRITTEN_BANK,
    PROMPT_LOGITS,
    LIFT_NORM,
    DCT_COLUMNS,
    OWN_DELTAS,
    DIGIT_ORDER,
    SCORE_MASS,
    FROZEN_READ,
    META,
    CLOCK,
    KEY_SCALE,
    CLASS_PHASE,
    VOCABULARY_SHOCK,
    FINAL_NORM,
    LAYER_NORM,
    BIASES,
    INITIALISATION,
    GREEDY,
)

ERRATA = (
    Erratum(
        where="Memory banks",
        problem="The table has the prompt banks read only in later regions, yet every cell, a "
        "prompt cell too, performs retention, and there is no null bank for it to read.",
        ruling="The table lists phases. A prompt branch is in the phase that owns it, so it reads "
        "the bank that it is writing.",
    ),
    Erratum(
        where="Retention",
        problem="The gap between the parallel and recurrent forms is called a small FP32 "
        "difference, but it is there in exact arithmetic, and is of order 1 for small values.",
        ruling="No tolerance joins the forms. Each is graded by its own equation, and their gap by "
        "the formula that follows from the two.",
    ),
)
