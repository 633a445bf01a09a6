"""Where the source is silent, and where it contradicts itself."""

from seqconform.spec.clause import Erratum, Reading

CONSTANT_STEP = Reading(
    id="prizma.constant-step",
    point='`step` with surprise_mode="constant"',
    choice="It uses the constant gain, as `forward` does.",
    reason="The source leaves this mode out of `step` on purpose, so the demand is ours.",
)
MISSPELT_OPTIONS = Reading(
    id="prizma.misspelt-options",
    point="A misspelt precision_gate or write_mode, or window=0",
    choice="Building the model raises.",
    reason="The source runs these as some other mode, which hides the mistake.",
)
RANDOM_STEP = Reading(
    id="prizma.random-step",
    point='`step` with surprise_mode="random"',
    choice="It draws a gain for each token, as `forward` does.",
    reason="The source leaves this mode out of `step` on purpose, so the demand is ours.",
)
SEEDED_INIT = Reading(
    id="prizma.seeded-init",
    point="Where the initial weights' randomness comes from",
    choice="The seed alone fixes them.",
    reason="The source draws from torch's global generator, which a port does not have.",
)
FEATURE_BUFFERS = Reading(
    id="prizma.feature-buffers",
    point="The values of the feature maps' buffers",
    choice="They travel with the weights. New ones need only be fixed and rightly distributed.",
    reason="The source takes them from torch's generator at seed 1234, which a port cannot replay.",
)
LARGE_SCORES = Reading(
    id="prizma.large-scores",
    point="Window attention on queries and keys far longer than 1",
    choice="It is still the exact softmax over the window.",
    reason="The model passes only unit vectors, but the function that the source calls takes any.",
)

READINGS = (
    LARGE_SCORES,
    CONSTANT_STEP,
    RANDOM_STEP,
    MISSPELT_OPTIONS,
    SEEDED_INIT,
    FEATURE_BUFFERS,
)

ERRATA = (
    Erratum(
        where='write_mode="additive", use_workspace=False, use_window=False',
        problem="`step` takes no notice of these, so it computes another model than `forward`.",
        ruling="`forward` is the model, and `step` has to agree with it.",
    ),
    Erratum(
        where='surprise_mode="constant", surprise_mode="random"',
        problem='`step` applies the "norm" gain.',
        ruling="Agreement with `forward` is graded as a reading.",
    ),
    Erratum(
        where='precision_gate="random", surprise_mode="random"',
        problem="No two runs agree, and with the second `forward` raises.",
        ruling="Both are valid controls. The gate's range and spread are graded, never its value.",
    ),
    Erratum(
        where="n_delta ≥ 2 with feat_map, decoupled_gate or surprise_gate",
        problem="The second option is dropped without a word.",
        ruling="The config is accepted, the option has no effect, and a warning says so.",
    ),
    Erratum(
        where="The comment on W_kv_extra and W_beta_extra",
        problem="It puts an extra DeltaProduct step at 2d² + H weights in a block, which is 8,194 "
        "at d = 64 and H = 2. The code has 8,322, since the gate has a matrix besides its bias.",
        ruling="The code is the model: each extra step has 2d² + dH + H weights.",
    ),
    Erratum(
        where="gated, with a chunk of 128 or more",
        problem="Where the decay is near 0.5, the chunked scan's gradients are NaN.",
        ruling="The chunk size changes nothing, gradients included.",
    ),
    Erratum(
        where="A misspelt precision_gate or write_mode; window=0",
        problem="The config is accepted and runs as a different one.",
        ruling="The contract refuses it.",
    ),
)
