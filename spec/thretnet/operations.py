"""What an adapter may offer for ThRetNet. docs/reference/thretnet.md has the equations."""

from seqconform.spec.language_model import CONFIG, STATE, init_operation, model_operation
from seqconform.spec.operation import Method, Operation, Value, arrays, bools, floats, ints, plain

_TOKENS = ints("tokens", "B T", "Token ids, with at most two EORs in a row of the batch.")
_LOGITS = floats("logits", "B T vocab", "Next-token scores of the parallel observation.")


def _method(name: str, summary: str, *outputs: Value, extra: tuple[Value, ...] = ()) -> Method:
    return Method(
        name=name, summary=summary, inputs=(_TOKENS, *extra), outputs=outputs, optional=True
    )


def _generation(name: str, summary: str) -> Method:
    generated = plain("generated", "Per row, the list of new token ids, a final EOR included.")
    limit = plain("limit", "The most tokens to add to a row; it may be 0.")
    return _method(name, summary, generated, STATE, extra=(limit,))


MODEL = model_operation(
    "thretnet",
    (
        _method("prefill", "Do what `forward` does, and keep the banks.", _LOGITS, STATE),
        _method("forward_by_cuts", "Do what `forward` does, cut by cut.", _LOGITS),
        _method("forward_by_regions", "Do what `forward` does, region by region.", _LOGITS),
        _generation(
            "generate",
            "Prefill, then step greedily. A row stops at its third EOR, which it does not consume.",
        ),
        _generation(
            "generate_rows",
            "Graded in place of `generate`, for a model whose own `generate` has another form.",
        ),
    ),
)
INIT = init_operation("thretnet")

REGIONS = Operation(
    name="thretnet.regions",
    summary="Label each token with its region. A third EOR raises a ValueError that says EOR.",
    inputs=(CONFIG, _TOKENS),
    outputs=(ints("regions", "B T", "0 for prompt, 1 for reasoning, 2 for finalization."),),
    part_of=(MODEL.name,),
)

CUTS = Operation(
    name="thretnet.cuts",
    summary="List the chronological cuts in order.",
    inputs=(CONFIG,),
    outputs=(plain("cuts", "Per cut, its cells in any order, each as [region 0 to 2, layer]."),),
    part_of=(MODEL.name,),
)

CLASS_PHASE = Operation(
    name="thretnet.class_phase",
    summary="Blend a class table by unit coefficients, and rotate the blend by the clock.",
    inputs=(
        floats("x", "B T 256", "Embeddings, after the ingress vocabulary shock."),
        ints("positions", "B T", "The clock at each token."),
        floats("classifier", "C 256", "Maps x to class scores."),
        floats("table", "C 256", "One phase's class vectors."),
        plain("direction", "1 or -1: the phase's direction of rotation."),
    ),
    outputs=(
        floats("vector", "B T 256", "The rotated blend, not yet added to the embedding."),
        floats("coefficients", "B T C", "The class scores, scaled to unit length."),
    ),
    part_of=(MODEL.name,),
)

CELL = Operation(
    name="thretnet.cell",
    summary="Take one branch's whole region through the eight steps of one layer.",
    inputs=(
        CONFIG,
        arrays("weights", "All of one layer's tensors, named without `layers.<l>.`."),
        plain("branch", '"P_R", "P_F", "R" or "F": the bank that it writes, which starts empty.'),
        plain("form", '"parallel" or "recurrent": how it reads that bank.'),
        floats("x", "B T 256", "The residual stream."),
        ints("positions", "B T", "The clock at each token; consecutive within a row."),
        arrays(
            "banks",
            "The finished banks [B,8,32,48] of this layer, by name. One that nothing wrote is "
            "absent. Those that the branch does not read may be present.",
        ),
    ),
    outputs=(
        floats("out", "B T 256", "The residual stream after the layer."),
        floats("state", "B 8 32 48", "The branch's own bank after its last token."),
    ),
    part_of=(MODEL.name,),
)


def _in_cell(
    name: str, summary: str, inputs: tuple[Value, ...], *outputs: Value, also: tuple[str, ...] = ()
) -> Operation:
    return Operation(
        name=f"thretnet.{name}",
        summary=summary,
        inputs=inputs,
        outputs=outputs,
        part_of=(*also, CELL.name, MODEL.name),
    )


SHOCK = _in_cell(
    "shock",
    "Add, then scale: (x + offset)(1 + scale).",
    (
        floats("x", "B T 256", "Inputs."),
        floats("offset", "256", "Added first."),
        floats("scale", "256", "The factor's delta from 1."),
    ),
    floats("out", "B T 256", "Outputs."),
)

BUTTERFLY = _in_cell(
    "butterfly",
    "Apply the seven identity-plus-delta stages, with digits 0, 1, 2, 3, 2, 1, 0.",
    (
        floats("x", "B T 256", "Inputs."),
        floats("delta", "7 64 4 4", "By stage, group, output digit and input digit."),
    ),
    floats("out", "B T 256", "Outputs."),
)

LIFT = _in_cell(
    "lift",
    "Map each run of four values to six, by the DCT basis plus that group's delta.",
    (
        floats("x", "B T 256", "Inputs."),
        floats("delta", "64 6 4", "By group, output and input."),
        plain("lift_norm", '"rescaled": give each six the length of its four. "at_init": do not.'),
    ),
    floats("out", "B T 384", "Outputs."),
)

REDUCTION = _in_cell(
    "reduction",
    "Map each run of six values to four, by the transposed DCT basis plus that group's delta.",
    (floats("x", "B T 384", "Inputs."), floats("delta", "64 4 6", "By group, output and input.")),
    floats("out", "B T 256", "Outputs, before the butterfly."),
)

_Q = floats("q", "B 8 T 32", "Queries, used as they are: no scaling and no rotation.")
_K = floats("k", "B 8 T 32", "Keys, used as they are.")
_V = floats("v", "B 8 T 48", "Values.")
_READ = floats("read", "B 8 T 48", "Each token's read, before the head norm.")

PARALLEL_RETENTION = _in_cell(
    "parallel_retention",
    "Read an active bank that starts empty: the normalised sum over the detached score mass.",
    (_Q, _K, _V),
    _READ,
)

RECURRENT_RETENTION = _in_cell(
    "recurrent_retention",
    "At each token, z′ = γ z + 1 and S ← (γ √z S + k vᵀ) / √z′, and only then read qᵀ S.",
    (
        *(_Q, _K, _V),
        floats("state", "B 8 32 48", "The normalised bank S before the first token."),
        floats("count", "B 8", "The decayed count z of the tokens in it; 0 if it is empty."),
    ),
    _READ,
    floats("state", "B 8 32 48", "S after the last token."),
    floats("count", "B 8", "z after the last token."),
)

DECAYED_SUM = _in_cell(
    "decayed_sum",
    "Retention without any normalising: the sum over j ≤ t of γ^(t−j) (q_t·k_j) v_j.",
    (_Q, _K, _V),
    floats("out", "B 8 T 48", "The sums."),
    also=(PARALLEL_RETENTION.name, RECURRENT_RETENTION.name),
)

FROZEN_READ = _in_cell(
    "frozen_read",
    "Read a finished bank: qᵀ S, with no decay and no score mass. It detaches nothing.",
    (_Q, floats("state", "B 8 32 48", "The normalised bank S.")),
    _READ,
)

SELECT_BANKS = _in_cell(
    "select_banks",
    "Normalise each bank's read by head, and mix the visible ones by a softmax of meta scores.",
    (
        floats("reads", "B T N 8 48", "The reads of N = 1 to 3 banks, before the head norm."),
        bools("visible", "B T N", "True for at least one bank per token."),
        floats("query", "B T 32", "The meta query."),
        floats("meta_key", "32 384", "Maps a normalised read to its meta key."),
    ),
    floats("selected", "B T 384", "The mixture, head after head."),
    floats("shares", "B T N", "The softmax; 0 for a bank that is not visible."),
)

HEAD_NORM = _in_cell(
    "head_norm",
    "Divide each head's read by sqrt(its mean square + 1e-5).",
    (_READ,),
    floats("out", "B 8 T 48", "The normalised reads."),
    also=(SELECT_BANKS.name,),
)

OPERATIONS = (
    REGIONS,
    CUTS,
    SHOCK,
    BUTTERFLY,
    LIFT,
    REDUCTION,
    DECAYED_SUM,
    PARALLEL_RETENTION,
    RECURRENT_RETENTION,
    FROZEN_READ,
    HEAD_NORM,
    SELECT_BANKS,
    CLASS_PHASE,
    CELL,
    MODEL,
    INIT,
)
