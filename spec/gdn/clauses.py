"""The requirements. The document is ONNX's LinearAttention, as of opset 29."""

import functools

from seqconform import Section, presuming
from seqconform.spec.gdn.operations import PACKED_SCAN, SCAN

_BEYOND = "Beyond the document"
_rule = Section("gdn", "The recurrence")
_heads = Section("gdn", "Heads")
_calls = Section("gdn", "State and calls")
_packed = functools.partial(
    _rule.protocol,
    reason="The document has no packed form, and training and serving both use one.",
    section=_BEYOND,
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
    _rule.stated("scan.scale", "A read is divided by √K, at every K.", SCAN),
    _heads.stated(
        "scan.grouped-heads", "Consecutive value heads share a query head and a key head.", SCAN
    ),
    _rule.derived(
        "scan.strong-decay",
        "The rule holds for log decays down to −30, in long runs and among weak ones.",
        SCAN,
    ),
    _rule.derived("scan.large-beta", "The rule holds for beta up to 2.", SCAN),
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
        section=_BEYOND,
    ),
    _rule.views("scan", SCAN),
)

_PACKED_TEXTS = {
    "output": "From states of zeros, each sequence's reads follow the rule, whatever the lengths.",
    "final-state": "Each sequence's state is its memory after its own last token.",
    "initial-state": "Each sequence starts from its own given state.",
    "grouped-heads": "Consecutive value heads share a query head and a key head.",
    "strong-decay": "The rule holds for log decays down to −30, in long runs and among weak ones.",
    "large-beta": "The rule holds for beta up to 2.",
    "empty": "An empty sequence gets its state back, and disturbs no other.",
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
)

_PLAIN = "*.output *.final-state"
CLAUSES = presuming(
    (*_SCAN, *_PACKED),
    {
        "*.scale": "*.output",
        "*.initial-state": _PLAIN,
        "*.grouped-heads *.strong-decay *.large-beta *.long-memory": f"{_PLAIN} *.initial-state",
        "*.empty *.split *.rows *.boundaries": f"{_PLAIN} *.initial-state *.grouped-heads",
        "*.sizes *gradients": f"{_PLAIN} *.initial-state *.scale *.grouped-heads *.strong-decay "
        "*.large-beta",
        "*.sizes": "*.long-memory",
        "*.empty-gradients": "*.empty *.gradients",
    },
)
