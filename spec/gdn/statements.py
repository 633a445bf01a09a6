"""What ONNX's LinearAttention (opset 29) says, with the clauses that hold a kernel to it."""

from seqconform import Statement


def _held(where: str, says: str, names: str) -> Statement:
    return Statement(where=where, says=says, clauses=tuple(f"gdn.scan.{n}" for n in names.split()))


def _left(where: str, says: str, reason: str) -> Statement:
    return Statement(where=where, says=says, reason=reason)


_OUTSIDE = "`gdn.scan` has no such option, as the kernels of Gated DeltaNet models have none."

STATEMENTS = (
    _held("Shapes", "Keys and values may have any positive widths, each its own.", "output sizes"),
    _left(
        "Shapes",
        "A call without tokens returns no reads, and the state that it was given.",
        "Few kernels take such a call, so `gdn.scan` has T ≥ 1. A pack has empty sequences.",
    ),
    _left("Shapes", "The heads lie side by side in one axis.", "An adapter reshapes them."),
    _held("Heads", "Neighbouring value heads share one query and key head.", "grouped-heads"),
    _held("Heads", "Each value head has its own state, decay and beta.", "grouped-heads rows"),
    _left("Heads", "Without `v_num_heads`, several query heads may read one state.", _OUTSIDE),
    _held("State", "The memory starts as the past state.", "initial-state"),
    _held("State", "With no past state it starts from zeros, which a call here passes.", "output"),
    _held("State", "The recurrence stays float32, even under 16-bit activations.", "long-memory"),
    _held("State", "The present state is the memory after the last token.", "final-state"),
    _left("State", "The memory after every token can be asked for too.", _OUTSIDE),
    _left("State", "A 16-bit past state gives a 16-bit present one.", "Ours is always float32."),
    _held("The recurrence", "Tokens are taken in order.", "causal"),
    _held("The recurrence", "First the memory is multiplied by exp(decay).", "output strong-decay"),
    _held(
        "The recurrence",
        "What is written is beta times the value's difference from the decayed memory's answer.",
        "output large-beta",
    ),
    _held("The recurrence", "The query reads the memory after the write.", "output"),
    _held("The recurrence", "Neither queries nor keys are normalised.", "output"),
    _held("The recurrence", "By default a read is scaled by 1/√K.", "scale"),
    _left("The recurrence", "Another scale may be set.", "The reading `gdn.scale` allows 1."),
    _left("The recurrence", "A decay may be per key element.", "That is the spec `kda`."),
    _left("The recurrence", "One beta may serve all heads of a token.", _OUTSIDE),
    _left(
        "The recurrence", "Three other update rules drop the decay, the delta or both.", _OUTSIDE
    ),
    _held("Calls", "The chunk size has no bearing on the results.", "split sizes"),
    _held("Calls", "The inputs are not modified.", "inputs-unchanged"),
    _held(
        "Calls",
        "Only the state that the caller hands on links two calls.",
        "independent-calls split",
    ),
)
