"""What an adapter may offer of the gated delta rule."""

from seqconform import Operation, Value, floats, ints

_RULE = "S ← exp(log_decay) S, then S ← S + k (beta (v − Sᵀk))ᵀ, and only then out = Sᵀq / √K."
_GROUPS = "G is a multiple of H, and value head g uses query and key head g // (G/H)."


def _per_token(tokens: str) -> tuple[Value, ...]:
    return (
        floats("q", f"{tokens} H K", "Queries, not yet scaled. They are not to be normalised."),
        floats("k", f"{tokens} H K", "Keys of at most unit length, used as they are."),
        floats("v", f"{tokens} G V", f"Values. {_GROUPS}"),
        floats("log_decay", f"{tokens} G", "The decay's logarithm, in [−30, 0].", wide=True),
        floats("beta", f"{tokens} G", "The rate of the write, in [0, 2].", wide=True),
    )


SCAN = Operation(
    name="gdn.scan",
    summary=f"At each token, for each value head: {_RULE}",
    inputs=(
        *_per_token("B T"),
        floats("state", "B G K V", "The memory S before the first token.", wide=True),
    ),
    outputs=(
        floats("out", "B T G V", "Each token's read, taken after its write."),
        floats("state", "B G K V", "The memory after the last token.", wide=True),
    ),
)
PACKED_SCAN = Operation(
    name="gdn.packed_scan",
    summary=f"N sequences lie end to end, each with a memory of its own. At each token: {_RULE}",
    inputs=(
        *_per_token("T"),
        floats("state", "N G K V", "Each sequence's memory S before its first token.", wide=True),
        ints(
            "offsets",
            "N+1",
            "Sequence n has the tokens from offsets[n] up to offsets[n+1]. They run from 0 to T, "
            "and never fall. A sequence may be empty, but not all of them.",
        ),
    ),
    outputs=(
        floats("out", "T G V", "Each token's read, taken after its write."),
        floats("state", "N G K V", "Each sequence's memory after its last token.", wide=True),
    ),
)
OPERATIONS = (SCAN, PACKED_SCAN)
