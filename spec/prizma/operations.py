"""What an adapter may offer for Prizma-Seq."""

from seqconform.spec.language_model import init_operation, model_operation
from seqconform.spec.operation import Operation, Value, arrays, floats, plain

MODEL = model_operation("prizma")
INIT = init_operation("prizma")

_Q = floats("q", "B H T K", "Queries, used as they are: no scaling and no normalising.")
_K = floats("k", "B H T K", "Keys of at most unit length, used as they are.")
_V = floats("v", "B H T V", "Values.")
_BETA = floats("beta", "B H T", "Write gate in [0, 1].")
_BETA_ERASE = floats("beta_erase", "B H T", "Erase gate in [0, 1].")
_ALPHA = floats("alpha", "B H T", "Decay factor in [0.5, 1], not its logarithm.")
_STATE = floats("state", "B H V K", "The memory S before the first token.")


def _scan(name: str, write: str, *inputs: Value) -> Operation:
    return Operation(
        name=f"prizma.{name}",
        summary=f"At each token, read out = S q and only then write: {write}",
        inputs=inputs,
        outputs=(
            floats("out", "B H T V", "Each token's read, taken before its decay and write."),
            floats("state", "B H V K", "The memory after the last token."),
        ),
        part_of=(MODEL.name,),
    )


DELTA_SCAN = _scan("delta_scan", "S ← α S + β (v − α S k) kᵀ.", _Q, _K, _V, _BETA, _ALPHA, _STATE)
ADDITIVE_SCAN = _scan("additive_scan", "S ← α S + β v kᵀ.", _Q, _K, _V, _BETA, _ALPHA, _STATE)
DECOUPLED_SCAN = _scan(
    "decoupled_scan",
    "S ← α S + (β v − β_erase α S k) kᵀ.",
    *(_Q, _K, _V, _BETA, _BETA_ERASE, _ALPHA, _STATE),
)
SURPRISE_SCAN = _scan(
    "surprise_scan",
    "S ← α S + g (β v − β_erase α S k) kᵀ, with g = 1 + tanh(signal).",
    *(_Q, _K, _V, _BETA, _BETA_ERASE, _ALPHA, _STATE),
    plain(
        "mode",
        'The signal: ‖v − α S k‖ for "norm", 1 for "constant", and a fresh |N(0,1)| per row, '
        'head and token for "random".',
    ),
)
PRODUCT_SCAN = _scan(
    "product_scan",
    "S ← α S, then S ← S + β (v − S k) kᵀ for each of the N sub-steps in order.",
    _Q,
    floats("k", "B H T N K", "Keys of at most unit length, one per sub-step."),
    floats("v", "B H T N V", "Values."),
    floats("beta", "B H T N", "Write gates in [0, 1]."),
    _ALPHA,
    _STATE,
)

FEATURE_MAP = Operation(
    name="prizma.feature_map",
    summary='Widen x and divide by (its length + 1e-6). "none" returns x as it is.',
    inputs=(
        floats("x", "B H T D", "Queries or keys of at most unit length."),
        plain(
            "kind",
            '"none"; "quad2": [x; x[I]·x[J]]; "quad2_lowrank": [x; z[I]·z[J]] with z = x P; or '
            '"rand_linear": x W.',
        ),
        arrays(
            "buffers",
            "Nothing; feat_I and feat_J; feat_P, feat_I_lr and feat_J_lr; or W_rand.",
        ),
    ),
    outputs=(floats("features", "B H T F", "F is the config's d_phi."),),
    part_of=(MODEL.name,),
)

WINDOW_ATTENTION = Operation(
    name="prizma.window_attention",
    summary="Softmax attention of token t over tokens t − window + 1 to t, scaled by D^−0.5.",
    inputs=(
        floats("q", "B H T D", "Queries."),
        floats("k", "B H T D", "Keys."),
        floats("v", "B H T D", "Values."),
        plain("window", "At least 1. It may exceed T."),
    ),
    outputs=(floats("out", "B H T D", "The attended values."),),
    part_of=(MODEL.name,),
)

CAUSAL_CONV = Operation(
    name="prizma.causal_conv",
    summary="Convolve each channel over its last W inputs, add the bias, and apply SiLU.",
    inputs=(
        floats("x", "B T D", "Inputs."),
        floats("weight", "D 1 W", "Taps, oldest first: the last one meets the current token."),
        floats("bias", "D", "Added before SiLU."),
        floats("history", "B P D", "The P = W − 1 inputs before x, oldest first. P may be 0."),
    ),
    outputs=(
        floats("out", "B T D", "Activations."),
        floats("history", "B P D", "The last P rows of the old history followed by x."),
    ),
    part_of=(MODEL.name,),
)

OPERATIONS = (
    DELTA_SCAN,
    ADDITIVE_SCAN,
    DECOUPLED_SCAN,
    SURPRISE_SCAN,
    PRODUCT_SCAN,
    FEATURE_MAP,
    WINDOW_ATTENTION,
    CAUSAL_CONV,
    MODEL,
    INIT,
)
