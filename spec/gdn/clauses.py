"""The requirements. The document is ONNX's LinearAttention, as of opset 29."""

import functools

from seqconform import Section, presuming
from seqconform.spec.gdn.operations import CONVS, PACKED_SCAN, SCAN, SERVED_SCANS
from seqconform.spec.gdn.served_clauses import (
    BEYOND,
    EMPTY,
    GROUPED_HEADS,
    LARGE_BETA,
    PRESUMED,
    STRONG_DECAY,
    conv_clauses,
    of_every_scan,
    scan_clauses,
)

_rule = Section("gdn", "The recurrence")
_heads = Section("gdn", "Heads")
_calls = Section("gdn", "State and calls")
_packed = functools.partial(
    _rule.protocol,
    reason="The document has no packed form, and training and serving both use one.",
    section=BEYOND,
)

_SCAN = (
    _rule.stated(
        "scan.output",
        "From a state of zeros, each token decays the memory, writes to it and then reads it.",
        SCAN,
    ),
    _calls.stated(
        "scan.final-state", "The state returned is the memory after the last token.", SCAN
    ),
    _calls.stated(
        "scan.initial-state", "The state given is the memory before the first token.", SCAN
    ),
    _rule.stated(
        "scan.scale",
        "A read is divided by √K at every K, unless the adapter declares `gdn.scale`.",
        SCAN,
    ),
    _heads.stated("scan.grouped-heads", GROUPED_HEADS, SCAN),
    _rule.derived(
        "scan.strong-decay",
        STRONG_DECAY,
        SCAN,
    ),
    _rule.derived("scan.large-beta", LARGE_BETA, SCAN),
    _calls.derived(
        "scan.long-memory",
        "Faint decays and faint writes add up over thousands of tokens, as float32 lets them.",
        SCAN,
    ),
    _rule.derived("scan.causal", "No token affects an earlier read.", SCAN),
    _heads.derived("scan.rows", "No row or group of heads affects another.", SCAN),
    _calls.derived(
        "scan.split", "Any split into calls that hand the state on gives one call's results.", SCAN
    ),
    _rule.sizes("scan", SCAN),
    _calls.stated("scan.inputs-unchanged", "A call leaves its inputs as they were.", SCAN),
    _calls.stated(
        "scan.independent-calls",
        "A result follows from its own call's inputs, and later calls do not alter it.",
        SCAN,
    ),
    _rule.protocol(
        "scan.gradients",
        "The gradients of all six inputs are the rule's, through the reads and the last state.",
        SCAN,
        reason="The document has no backward pass, and training needs one.",
        section=BEYOND,
    ),
    _rule.views("scan", SCAN),
    *of_every_scan(SCAN),
)

_PACKED_TEXTS = {
    "output": "From states of zeros, each sequence's reads follow the rule, whatever the lengths.",
    "final-state": "Each sequence's state is its memory after its own last token.",
    "initial-state": "Each sequence starts from its own given state.",
    "grouped-heads": GROUPED_HEADS,
    "strong-decay": STRONG_DECAY,
    "large-beta": LARGE_BETA,
    "empty": EMPTY,
    "boundaries": "A sequence's results do not depend on what the others hold.",
    "split": "Any split of the sequences into calls that hand the states on gives one call's "
    "results.",
    "sizes": "The rule holds with each axis as large as production makes it, and on every repeat "
    "of a large call.",
    "gradients": "The gradients of all six float inputs are the rule's, through the reads and the "
    "last states.",
    "empty-gradients": "The gradient of an empty sequence's last state is that of its first, and "
    "the others stay right.",
}
_PACKED = (
    *(_packed(f"packed-scan.{name}", text, PACKED_SCAN) for name, text in _PACKED_TEXTS.items()),
    *_rule.purity("packed-scan", PACKED_SCAN),
    _rule.views("packed-scan", PACKED_SCAN),
    *of_every_scan(PACKED_SCAN),
)

_SERVED = (
    *(clause for each in SERVED_SCANS for clause in scan_clauses(each)),
    *(clause for each in CONVS for clause in conv_clauses(each)),
)
CLAUSES = presuming((*_SCAN, *_PACKED, *_SERVED), PRESUMED)
