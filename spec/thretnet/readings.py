"""What the document leaves open, and where it is at odds with itself."""

from spec.clause import Erratum, Reading

SECOND_EOR = Reading(
    point="The region of the second EOR",
    choice='It is the last reasoning token. With second_eor="finalization" it opens finalization.',
    reason="It changes the processing that is subsequent to it, which may or may not include it.",
)
BAD_INPUT = Reading(
    point="A third EOR in the input, or another geometry",
    choice="A ValueError that names the cause.",
    reason="The document defines no result for either, and a guessed one would hide the mistake.",
)
UNWRITTEN_BANK = Reading(
    point="A bank that nothing has written",
    choice="It is not visible, so a row may have an empty prompt.",
    reason="Giving it a share of the softmax would make it the null bank that is ruled out.",
)
PROMPT_LOGITS = Reading(
    point="Which prompt branch is decoded",
    choice="The reasoning-owned one. Each branch reads its own bank with its phase's read head.",
    reason="Reasoning continues the prompt, and the five read heads include none for the prompt.",
)
LIFT_NORM = Reading(
    point="How a lift with a trained delta preserves the norm",
    choice='Each six is rescaled to the length of its four. With lift_norm="at_init" it is not.',
    reason="An orthonormal basis plus a delta is not orthonormal; rescaling keeps the claim true.",
)
DCT_COLUMNS = Reading(
    point="Which DCT columns are the fixed bases",
    choice="The four lowest DCT-II vectors for a lift, and their transpose for a reduction.",
    reason="DCT-II is the usual DCT, and with the transpose an untrained reduction undoes a lift.",
)
OWN_DELTAS = Reading(
    point='Whether "the same" butterfly means the same weights',
    choice="Key writers, value writers and the output share a structure, and have separate deltas.",
    reason="Shared deltas would tie keys to values, and the output to one of four writers.",
)
SCORE_MASS = Reading(
    point="The absolute score mass",
    choice="The sum of the absolute scores, clamped to [1, 5e4].",
    reason="It is the form in the torchscale repository. The 0.3.0 release takes the absolute "
    "value of the sum, at least 1, which also conforms to the document.",
)
FROZEN_READ = Reading(
    point="Whether a frozen bank decays, or its read has a score mass",
    choice="Neither: the read is the query times the state that the last write left.",
    reason="The document gives that product and no more, and a state holds no scores to sum.",
)
META = Reading(
    point="The meta query and the meta keys",
    choice="Linear maps to 32 values, from the cell's shocked input by phase and from each "
    "normalised read for all phases. One softmax per token takes their scaled dot products.",
    reason="It is ordinary attention over the banks, and selects one 384-wide value as described.",
)
CLOCK = Reading(
    point="How the position clock acts",
    choice="Adjacent pairs in each 32 channels turn by t · 10000^(−i/16), for queries, keys and "
    "class vectors alike. Keys are also divided by √32.",
    reason="RetNet rotates its queries and keys and scales its keys, and the clock is said to be "
    "the same throughout the model.",
)
CLASS_PHASE = Reading(
    point="The class coefficients and the phase directions",
    choice="A linear classifier's scores over their length. The angle's sign is +1 for reasoning "
    "and −1 for finalization.",
    reason="Nothing simpler has unit length, and fixed directions stay distinct under training.",
)
VOCABULARY_SHOCK = Reading(
    point="Where the vocabulary shock sits",
    choice="One before the classifier, and another between a final layer norm and the decoder.",
    reason="It mirrors a cell's ingress and egress pairs, and leaves the class vector to be added "
    "to the embedding itself. A stack that normalises its inputs needs a norm at its end.",
)
AFFINE_TERMS = Reading(
    point="Biases, gains and the layer norm's epsilon",
    choice="Layer norms have a gain, a bias and epsilon 1e-5; the MLP has biases; all are shared "
    "by the phases. Nothing else has either, and retention has no output gate.",
    reason="These are PyTorch's defaults for the parts named, and no unnamed part is added.",
)
INITIALISATION = Reading(
    point="Tensor names and initial values",
    choice="The names in weights.py. Dense weights are N(0, 0.02²), gains 1, and all else 0.",
    reason="The document gives neither. Zero deltas start every part at its fixed base.",
)
GREEDY = Reading(
    point="How generation picks a token",
    choice="The argmax. Every token but the final EOR is consumed, and a finished row stays still.",
    reason="A greedy choice can be graded exactly, and sampling can be built on `step`.",
)
STATE_REUSE = Reading(
    point="Whether a step may alter the state that it is given",
    choice="Only if it returns that same object. Otherwise the old state can be continued again.",
    reason="A saved prefix that changes unannounced corrupts every later use of it.",
)

READINGS = (
    SECOND_EOR,
    BAD_INPUT,
    UNWRITTEN_BANK,
    PROMPT_LOGITS,
    LIFT_NORM,
    DCT_COLUMNS,
    OWN_DELTAS,
    SCORE_MASS,
    FROZEN_READ,
    META,
    CLOCK,
    CLASS_PHASE,
    VOCABULARY_SHOCK,
    AFFINE_TERMS,
    INITIALISATION,
    GREEDY,
    STATE_REUSE,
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
