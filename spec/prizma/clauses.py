"""Every requirement on a Prizma-Seq implementation. Sections are names in the source."""

from seqconform.spec.clause import Clause
from seqconform.spec.operation import Operation
from seqconform.spec.prizma import operations as op
from seqconform.spec.prizma import readings
from seqconform.spec.prizma.operations import (
    CAUSAL_CONV,
    FEATURE_MAP,
    INIT,
    MODEL,
    WINDOW_ATTENTION,
)
from seqconform.spec.section import MODEL_SIZES, Section, presuming

_OVERVIEW = Section("prizma", "Module docstring")
_CONFIG = Section("prizma", "PrizmaSeqConfig")
_STEP = Section("prizma", "PrizmaSeqBlock.step")
_IMPORTED = Section("prizma", "chunked_delta, which the source imports")
_PHI = Section("prizma", "PrizmaSeqBlock._phi")
_WINDOW = Section("prizma", "PrizmaSeqBlock._window")
_CONV = Section("prizma", "PrizmaSeqBlock._apply_conv")
_FORWARD = Section("prizma", "PrizmaSeqBlock.forward")
_LM = Section("prizma", "PrizmaSeqLM")
_GUARD = Section("prizma", "The self-test in __main__")

_ROWS = "Each row of a batch gets the result that it gets alone."


def _scan(operation: Operation, section: Section = _STEP, mode: str = "") -> tuple[Clause, ...]:
    part = operation.name.removeprefix("prizma.").replace("_", "-")
    written = section.derived if section is _IMPORTED else section.stated
    return (
        written(f"{part}.output", f"Every token's read follows the write rule{mode}.", operation),
        written(f"{part}.final-state", f"The last memory follows the write rule{mode}.", operation),
        section.derived(
            f"{part}.gradients",
            "A loss on the reads or on the last memory gives each input its true gradient.",
            operation,
        ),
        _OVERVIEW.stated(
            f"{part}.read-before-write",
            "A token reads the memory before its own decay and write.",
            operation,
        ),
        _OVERVIEW.stated(f"{part}.causal", "No read depends on a later token.", operation),
        section.derived(f"{part}.rows", "Rows and heads do not affect one another.", operation),
        section.derived(
            f"{part}.split",
            "Any split into calls that hand the memory on gives the result of one call.",
            operation,
        ),
        section.views(part, operation),
        *section.purity(part, operation),
        section.sizes(part, operation),
    )


_SCANS = (
    *_scan(op.DELTA_SCAN),
    _OVERVIEW.stated(
        "delta-scan.free-energy",
        "A write is one gradient step of size β on ½‖v − S k‖², taken at the decayed memory.",
        op.DELTA_SCAN,
    ),
    _OVERVIEW.derived(
        "delta-scan.overwrite",
        "At β = 1, writing to a unit key again replaces its value and spares orthogonal keys.",
        op.DELTA_SCAN,
    ),
    *_scan(op.ADDITIVE_SCAN, _IMPORTED),
    _CONFIG.derived(
        "additive-scan.accumulate", "Writes to one key add up; none erases.", op.ADDITIVE_SCAN
    ),
    *_scan(op.DECOUPLED_SCAN),
    *_scan(op.SURPRISE_SCAN, mode=' in "norm" mode'),
    _IMPORTED.derived(
        "surprise-scan.constant",
        'In "constant" mode every write is scaled by 1 + tanh 1.',
        op.SURPRISE_SCAN,
    ),
    _IMPORTED.derived(
        "surprise-scan.constant-gradients",
        'In "constant" mode too, each input gets its true gradient.',
        op.SURPRISE_SCAN,
    ),
    _IMPORTED.derived(
        "surprise-scan.random",
        'In "random" mode each write has a gain of its own in [1, 2], spread as 1 + tanh |N(0,1)|.',
        op.SURPRISE_SCAN,
    ),
    _IMPORTED.derived(
        "surprise-scan.random-gradients",
        'In "random" mode the backward pass uses the gains that its forward pass drew.',
        op.SURPRISE_SCAN,
    ),
    *_scan(op.PRODUCT_SCAN),
)

_PARTS = (
    _PHI.stated("feature-map.output", "Each map gives the features of its equation.", FEATURE_MAP),
    _PHI.derived("feature-map.gradients", "x gets its true gradient.", FEATURE_MAP),
    _PHI.stated("feature-map.unit-norm", "A unit key stays a unit key.", FEATURE_MAP),
    _PHI.stated(
        "feature-map.rank",
        "The quadratic maps raise the rank of a set of keys above d_h; rand_linear does not.",
        FEATURE_MAP,
    ),
    _PHI.derived(
        "feature-map.crosstalk",
        "The mean |cosine| of 128 random keys of width 32 is about 0.142 with no map, 0.117 with "
        "quad2 at width 256, and 0.127 with quad2_lowrank at width 137.",
        FEATURE_MAP,
    ),
    _PHI.views("feature-map", FEATURE_MAP),
    *_PHI.purity("feature-map", FEATURE_MAP),
    _PHI.sizes("feature-map", FEATURE_MAP),
    _WINDOW.stated(
        "window.output",
        "It is softmax attention at scale D^−0.5 over the window.",
        WINDOW_ATTENTION,
    ),
    _WINDOW.derived("window.gradients", "q, k and v get their true gradients.", WINDOW_ATTENTION),
    _WINDOW.stated(
        "window.reach",
        "Token t sees exactly tokens t − window + 1 to t: none older, and none later.",
        WINDOW_ATTENTION,
    ),
    _WINDOW.reading(
        "window.large-scores",
        "Scores of ±100 neither overflow nor get through the mask.",
        WINDOW_ATTENTION,
        of=readings.LARGE_SCORES,
    ),
    _WINDOW.views("window", WINDOW_ATTENTION),
    *_WINDOW.purity("window", WINDOW_ATTENTION),
    _WINDOW.sizes("window", WINDOW_ATTENTION),
    _CONV.stated(
        "conv.output", "It is a causal depthwise convolution with bias, then SiLU.", CAUSAL_CONV
    ),
    _STEP.stated("conv.history", "The history holds the last W − 1 inputs.", CAUSAL_CONV),
    _CONV.derived(
        "conv.gradients", "Each input gets its true gradient, through the history too.", CAUSAL_CONV
    ),
    _STEP.derived(
        "conv.split",
        "Any split into calls that hand the history on gives the result of one call.",
        CAUSAL_CONV,
    ),
    _CONV.views("conv", CAUSAL_CONV),
    *_CONV.purity("conv", CAUSAL_CONV),
    _CONV.sizes("conv", CAUSAL_CONV),
)

_MODEL = (
    _FORWARD.stated(
        "model.output",
        "`forward` gives the logits of the equations, for all deterministic options.",
        MODEL,
    ),
    _FORWARD.derived("model.gradients", "Every parameter gets its true gradient.", MODEL),
    _OVERVIEW.stated(
        "model.causal", "No logit depends on a later token.", MODEL, needs_weights=False
    ),
    _FORWARD.derived("model.rows", _ROWS, MODEL, needs_weights=False),
    _STEP.derived(
        "model.requests",
        "Requests share nothing, however they are interleaved, and neither do two models.",
        MODEL,
        needs_weights=False,
    ),
    _LM.model_purity(MODEL),
    _GUARD.stated(
        "model.step",
        "`step` gives the logits of `forward` within 1e-4, for any mix of the options that the "
        "source's `step` honours.",
        MODEL,
        needs_weights=False,
    ),
    _GUARD.derived(
        "model.step-ablations",
        "`step` also matches `forward` with additive writes, without the memory, and without the "
        "window.",
        MODEL,
        needs_weights=False,
    ),
    _STEP.reading(
        "model.step-constant-surprise",
        '`step` also matches `forward` with surprise_mode="constant".',
        MODEL,
        of=readings.CONSTANT_STEP,
        needs_weights=False,
    ),
    _GUARD.derived(
        "model.split",
        "Any split into calls of `extend` and `step` gives the logits of `forward` within 1e-4.",
        MODEL,
        needs_weights=False,
    ),
    _STEP.state_reuse("model.state-reuse", MODEL),
    _STEP.stated(
        "model.state-bounded",
        "The state stops growing once the window is full.",
        MODEL,
        needs_weights=False,
    ),
    _PHI.reading(
        "model.feature-buffers",
        "Each block uses the feature map's buffers that its checkpoint holds.",
        MODEL,
        of=readings.FEATURE_BUFFERS,
    ),
    _FORWARD.derived("model.chunk", "The chunk size changes no logit.", MODEL),
    _CONFIG.stated("model.banded", "The banded window gives the full window's logits.", MODEL),
    _WINDOW.stated(
        "model.window-reach",
        "One block with only its window sees token t − window + 1 and not token t − window.",
        MODEL,
    ),
    _FORWARD.stated(
        "model.product-overrides",
        "With n_delta ≥ 2 the feature map, the erase gate and the surprise gate have no effect.",
        MODEL,
    ),
    _CONFIG.stated(
        "model.random-gate",
        'With precision_gate="random" each token draws a gate uniformly from [0, beta_cap].',
        MODEL,
    ),
    _CONFIG.derived(
        "model.random-surprise",
        'With surprise_mode="random", `forward` draws each gain as 1 + tanh |N(0,1)|.',
        MODEL,
    ),
    _STEP.reading(
        "model.step-random-surprise",
        'With surprise_mode="random", `step` too draws each gain as 1 + tanh |N(0,1)|.',
        MODEL,
        of=readings.RANDOM_STEP,
    ),
    _LM.derived(
        "model.sizes",
        MODEL_SIZES,
        MODEL,
    ),
    _LM.updates(MODEL),
    _LM.stated("model.tied", "The output head is the embedding table.", MODEL),
    _GUARD.stated(
        "model.parameters",
        "The parameters number what the closed form says, so a feature map adds none.",
        MODEL,
        needs_weights=False,
    ),
    _CONFIG.stated(
        "model.invalid-config",
        "Heads that do not divide the width, an odd head width, and an unknown feat_map or "
        "surprise_mode are refused.",
        MODEL,
        needs_weights=False,
    ),
    _CONFIG.reading(
        "model.misspelt-config",
        "A misspelt precision_gate or write_mode, and window=0, are refused.",
        MODEL,
        of=readings.MISSPELT_OPTIONS,
        needs_weights=False,
    ),
    *_STEP.serving(MODEL, fixed=True),
    _LM.stated(
        "init.layout",
        "New weights have the checkpoint's names and shapes, with the head equal to the embedding.",
        INIT,
    ),
    _LM.stated(
        "init.values",
        "Matrices and q_fixed are separate N(0, 0.02²) draws, norms are 1, gate biases are 0, and "
        "the convolution is uniform within ±taps^−0.5.",
        INIT,
    ),
    _PHI.stated(
        "init.feature-buffers",
        "A feature map's buffers are the same for every seed and block, and drawn as described.",
        INIT,
    ),
    _LM.reading(
        "init.seed",
        "The same seed gives the same weights, and another seed others.",
        INIT,
        of=readings.SEEDED_INIT,
    ),
)

CLAUSES = presuming(
    _SCANS + _PARTS + _MODEL,
    {
        "*gradients *.sizes *.constant *.large-scores serving.*": "*.output *.final-state",
        "conv.gradients conv.sizes": "conv.history",
        "*.constant-gradients": "*.constant",
        "*.random-gradients": "*.random *.gradients",
        "*.overwrite *.accumulate *.random *.unit-norm *.rank *.crosstalk": "*.output",
        "model.random-* model.step-random-surprise model.feature-buffers": "model.output",
        "model.step-* model.split model.sizes serving.*": "model.step",
        "model.sizes serving.*": "model.split",
        "serving.*": "serving.requests",
        "serving.callers": "serving.prefixes serving.select serving.padded",
    },
)
