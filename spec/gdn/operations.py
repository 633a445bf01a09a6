"""What an adapter may offer of the gated delta rule, and of the convolution before it.

A scan is one of three layouts (a batch, a pack or a pool), with the norm, the gates, both or
neither inside the kernel. Its name says which.

An adapter declares what its kernel leaves out, and needs no arithmetic of its own:

    SUPPORTS = {"gdn.fused_scan": {"T": [1]}}      one token for each row
    SUPPORTS = {"gdn.pooled_scan": {"T": "N"}}     one token for each sequence of a pack or pool
    SUPPORTS = {"gdn.conv": {"S": "W-1"}}          a history of W − 1 inputs; or "W"
    SUPPORTS = {"gdn.conv": {"has_bias": [0]}}     no bias
    READINGS = {"gdn.scale": "one"}                its callers scale the queries: out = Sᵀq
"""

from typing import NamedTuple

from seqconform import Operation, Value, floats, ints, plain

_RULE = "S ← exp(log_decay) S, then S ← S + k (beta (v − Sᵀk))ᵀ, and only then out = Sᵀq / √K."
_NORM = "q ← q / sqrt(sum(q²) + 1e-6) over K, and k likewise."
_GATES = "log_decay = −exp(A_log) softplus(a + dt_bias), and beta = sigmoid(b), both in float32."
_GROUPS = "G is a multiple of H, and value head g uses query and key head g // (G/H)."
_OFFSETS = ints(
    "offsets",
    "N+1",
    "Sequence n has the tokens from offsets[n] up to offsets[n+1]. They run from 0 to T, "
    "and never fall. A sequence may be empty, but not all of them.",
)


class Layout(NamedTuple):
    """How a call holds its sequences."""

    says: str
    tokens: str  # the axes that count them
    memory: tuple[Value, ...]  # the last arguments
    results: tuple[Value, ...]


_READ = "Each token's read, taken after its write."
BATCH = Layout(
    "At each token, for each value head:",
    "B T",
    (floats("state", "B G K V", "The memory S before the first token.", wide=True),),
    (
        floats("out", "B T G V", _READ),
        floats("state", "B G K V", "The memory after the last token.", wide=True),
    ),
)
PACK = Layout(
    "N sequences lie end to end, each with a memory of its own. At each token:",
    "T",
    (
        floats("state", "N G K V", "Each sequence's memory S before its first token.", wide=True),
        _OFFSETS,
    ),
    (
        floats("out", "T G V", _READ),
        floats("state", "N G K V", "Each sequence's memory after its last token.", wide=True),
    ),
)
POOL = Layout(
    "For inference. N sequences lie end to end, and sequence n has the memory pool[slots[n]]. "
    "At each token:",
    "T",
    (
        floats(
            "pool",
            "P G K V",
            "A memory S in each slot. It may be updated in place, and returned.",
            wide=True,
            in_place=True,
        ),
        ints(
            "slots",
            "N",
            "Each sequence's slot. They are distinct and in any order, but any number of them, "
            "all too, may be −1. That marks padding, which writes nothing.",
        ),
        _OFFSETS,
    ),
    (
        floats("out", "T G V", f"{_READ} Those of padding may hold anything."),
        floats(
            "pool",
            "P G K V",
            "Each sequence's slot holds its memory after its last token. All other slots keep "
            "their bits.",
            wide=True,
        ),
    ),
)


def _queries_and_keys(tokens: str, norm: bool) -> tuple[Value, ...]:
    if norm:
        return (
            floats("q", f"{tokens} H K", "Queries of any length, zero too."),
            floats("k", f"{tokens} H K", "Keys of any length, zero too."),
        )
    return (
        floats("q", f"{tokens} H K", "Queries, not yet scaled. They are not to be normalised."),
        floats("k", f"{tokens} H K", "Keys of at most unit length, used as they are."),
    )


def _raw_gates(tokens: str) -> tuple[Value, ...]:
    return (
        floats("a", f"{tokens} G", "The decay's input. exp(a) may be past float32, unlike a."),
        floats("b", f"{tokens} G", "The input of the write's rate, of any size."),
        floats(
            "A_log",
            "G",
            "The logarithm of each head's rate of decay. Where the log decay overflows to −inf, "
            "the memory is cleared.",
            wide=True,
        ),
        floats("dt_bias", "G", "Each head's bias on a.", wide=True),
    )


def _ready_gates(tokens: str, by_channel: bool) -> tuple[Value, ...]:
    decay = "The decay's logarithm: in [−400, 0], or −inf, which clears what it fades."
    if by_channel:
        decay += " Channel i fades row i of S, along K."
    return (
        floats("log_decay", f"{tokens} G K" if by_channel else f"{tokens} G", decay, wide=True),
        floats("beta", f"{tokens} G", "The rate of the write, in [0, 2].", wide=True),
    )


def scan_operation(
    name: str, layout: Layout, *, norm: bool = False, gates: bool = False, by_channel: bool = False
) -> Operation:
    """`norm` and `gates` say what the kernel fuses. `by_channel`: each of K has its own decay."""
    fused = [text for text, inside in ((_NORM, norm), (_GATES, gates)) if inside]
    return Operation(
        name=name,
        summary=" ".join([layout.says, *fused, f"Then {_RULE}" if fused else _RULE]),
        inputs=(
            *_queries_and_keys(layout.tokens, norm),
            floats("v", f"{layout.tokens} G V", f"Values. {_GROUPS}"),
            *(_raw_gates(layout.tokens) if gates else _ready_gates(layout.tokens, by_channel)),
            *layout.memory,
        ),
        outputs=layout.results,
    )


SCAN = scan_operation("gdn.scan", BATCH)
NORMED_SCAN = scan_operation("gdn.normed_scan", BATCH, norm=True)
GATED_SCAN = scan_operation("gdn.gated_scan", BATCH, gates=True)
FUSED_SCAN = scan_operation("gdn.fused_scan", BATCH, norm=True, gates=True)
PACKED_SCAN = scan_operation("gdn.packed_scan", PACK)
NORMED_PACKED_SCAN = scan_operation("gdn.normed_packed_scan", PACK, norm=True)
POOLED_SCAN = scan_operation("gdn.pooled_scan", POOL, norm=True, gates=True)
NORMED_POOLED_SCAN = scan_operation("gdn.normed_pooled_scan", POOL, norm=True)
GATED_POOLED_SCAN = scan_operation("gdn.gated_pooled_scan", POOL, gates=True)


def _conv_operation(name: str, says: str, tokens: str, rows: str, *last: Value) -> Operation:
    return Operation(
        name=name,
        summary=f"{says} For each channel, out[t] = silu(bias + Σⱼ weight[j] x[t − (W−1) + j]), "
        "where the history stands for x before the first token.",
        inputs=(
            floats("x", f"{tokens} D", "The inputs."),
            floats("weight", "D W", "Each channel's W ≥ 2 taps. The last is on the token itself."),
            floats("bias", "D", "Each channel's bias."),
            plain(
                "has_bias",
                "1, or 0 for a layer that has none. Then bias holds zeros, may be left out, and "
                "needs no gradient.",
            ),
            floats(
                "history",
                f"{rows} D S",
                "The S inputs before the first token, oldest first. S is W − 1, or W, and then the "
                "oldest has no effect on out. It may be updated in place, and returned.",
                in_place=True,
            ),
            *last,
        ),
        outputs=(
            floats("out", f"{tokens} D", "The activated sums."),
            floats("history", f"{rows} D S", "The last S of the history followed by the inputs."),
        ),
    )


CONV = _conv_operation("gdn.conv", "The short causal convolution.", "B T", "B")
PACKED_CONV = _conv_operation(
    "gdn.packed_conv",
    "The short causal convolution of N sequences that lie end to end, each with its own history.",
    "T",
    "N",
    _OFFSETS,
)
SERVED_SCANS = (
    NORMED_SCAN,
    GATED_SCAN,
    FUSED_SCAN,
    NORMED_PACKED_SCAN,
    POOLED_SCAN,
    NORMED_POOLED_SCAN,
    GATED_POOLED_SCAN,
)
SCANS, CONVS = (SCAN, PACKED_SCAN, *SERVED_SCANS), (CONV, PACKED_CONV)
OPERATIONS = (*SCANS, *CONVS)


class Traits(NamedTuple):
    """How an operation differs from `gdn.scan`. A pool is a pack too."""

    norm: bool
    gates: bool
    by_channel: bool
    packed: bool
    pooled: bool


def traits_of(operation: Operation) -> Traits:
    shapes = {value.name: value.shape for value in operation.inputs}
    return Traits(
        norm=_NORM in operation.summary,
        gates="A_log" in shapes,
        by_channel="K" in shapes.get("log_decay", ()),
        packed="offsets" in shapes,
        pooled="slots" in shapes,
    )
