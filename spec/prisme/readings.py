"""What the document leaves open, and where it is at odds with itself."""

from seqconform.spec.clause import Erratum, Reading

GEOMETRY = Reading(
    id="prisme.geometry",
    point="The widths and depths of the three configurations",
    choice="Those of our presets, with the tensors of the weight layout.",
    reason="The document gives counts and no widths. These are our reconstruction, which "
    "reproduces all six counts exactly.",
    others={"no-context-bias": "The editor's context projection has no bias."},
)
NORM_EPSILON = Reading(
    id="prisme.norm-epsilon",
    point="The epsilon of RMSNorm",
    choice="1e-6, added to the mean square, in every norm.",
    reason="The backbone is a Llama, and this is the default of transformers' LlamaConfig.",
    others={"1e-5": "1e-5, in every norm."},
    operations=("prisme.backbone", "prisme.bank", "prisme.edit", "prisme.controller"),
)
ROTARY_PAIRS = Reading(
    id="prisme.rotary-pairs",
    point="Which channels RoPE turns together",
    choice="Channel i and channel i + D/2.",
    reason="It is the layout of transformers' Llama, so its checkpoints load as they are.",
    others={"neighbours": "Channels 2i and 2i + 1, which is the other rotary layout."},
    operations=("prisme.backbone",),
)
HEAD_GROUPS = Reading(
    id="prisme.head-groups",
    point="Which query heads share a key and value head",
    choice="Consecutive ones.",
    reason="It is the layout of transformers' Llama, so its checkpoints load as they are.",
    others={"alternating": "Query head h uses key and value head h mod n_kv_heads."},
    operations=("prisme.backbone",),
)
PROGRESS = Reading(
    id="prisme.progress",
    point="The meaning of step, remaining and R",
    choice="Step counts the edits made, remaining is the budget less step, and R is the cap of 8.",
    reason="R_max is the only R that the document defines, and dividing by the budget would make "
    "remaining/R a copy of 1 − step/R.",
    others={"over-budget": "R is `max_budget`, in the editor and in the controller."},
    operations=("prisme.edit", "prisme.controller"),
)
CLIP_EPSILON = Reading(
    id="prisme.clip-epsilon",
    point="The ε of the clip",
    choice="1e-6.",
    reason="It only has to keep δ = 0 finite, so it is the norms' epsilon.",
    others={"1e-8": "1e-8."},
    operations=("prisme.edit",),
)
STATE_FEATURES = Reading(
    id="prisme.state-features",
    point="The controller's f(z, step, remaining)",
    choice="A projection with bias, then a pre-norm residual SwiGLU. ĉ and harm are linear too.",
    reason="It has one SwiGLU, as the document says, and the parameters that the counts leave.",
    others={"no-residual": "u is the SwiGLU's output alone."},
    operations=("prisme.controller",),
)
COST = Reading(
    id="prisme.cost",
    point="The formula for c(a)",
    choice="The multiply-adds of the edit over those of the backbone, at the token's position.",
    reason="The document names the ratio, and leaves its terms to a file that is not public.",
    others={"position-free": "Attention over the prefix is left out of both counts."},
    operations=("prisme.controller",),
)
PRICES = Reading(
    id="prisme.prices",
    point="The defaults of λ and κ",
    choice="λ = 0.1 and κ = 0. Both are config fields.",
    reason="The document gives neither. A small λ makes cost count, and σ̂ starts untrained.",
)
EQUAL_EDITS = Reading(
    id="prisme.equal-edits",
    point="A tie between edits",
    choice="The lowest action id wins.",
    reason="It is what argmax returns in NumPy and PyTorch.",
)
GRADIENTS = Reading(
    id="prisme.gradients",
    point="What the backward pass holds constant",
    choice="The chosen actions, and nothing else.",
    reason="The document does not cover training. An argmax has no gradient, and all else has one.",
)
INITIALISATION = Reading(
    id="prisme.initialisation",
    point="The initial weights other than U",
    choice="Norm weights are 1, biases are 0, and the rest is drawn from N(0, 0.02²). The "
    "controller's heads are drawn too, or zero as in our models.",
    reason="It is how transformers initialises a Llama. With zero heads, an untrained controller "
    "stops whatever the seed.",
)
BAD_INPUT = Reading(
    id="prisme.bad-input",
    point="An impossible config, or a token outside the vocabulary",
    choice="A ValueError that names the field.",
    reason="The document defines no result for either, and a guessed one would hide the mistake.",
)

READINGS = (
    GEOMETRY,
    NORM_EPSILON,
    ROTARY_PAIRS,
    HEAD_GROUPS,
    PROGRESS,
    CLIP_EPSILON,
    STATE_FEATURES,
    COST,
    PRICES,
    EQUAL_EDITS,
    GRADIENTS,
    INITIALISATION,
    BAD_INPUT,
)

ERRATA = (
    Erratum(
        where="Shared sparse editor",
        problem="The bank's mask is called strict, which usually leaves out the diagonal, but the "
        "section on the bank has query t read keys 1 to t.",
        ruling="A position reads its own key. Otherwise the first would have nothing to read.",
    ),
    Erratum(
        where="Shared sparse editor",
        problem="A one-hot scatter is said to keep the other slots' bits, but blending with a "
        "one-hot mask can turn −0.0 into 0.0.",
        ruling="The bits are the requirement, so an implementation selects and does not blend.",
    ),
    Erratum(
        where="Value controller",
        problem="STOP has Q = 0 and is one of the actions, so the largest Q is never below 0, and "
        "an argmax that reaches an edit with Q = 0 first would not stop.",
        ruling="The maximum is over the edits, and STOP wins the tie at 0.",
    ),
)
