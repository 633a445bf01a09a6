"""The requirements on kernels as servers call them. `kda` takes its own from here too."""

from seqconform import Clause, Operation, Section
from seqconform.spec.gdn.operations import Traits, traits_of

BEYOND = "Beyond the document"
STRONG_DECAY = "The rule holds for log decays down to −400, in long runs and among weak ones."
GROUPED_HEADS = "Consecutive value heads share a query head and a key head."
LARGE_BETA = "The rule holds for beta up to 2."
EMPTY = "An empty sequence gets its state back, and disturbs no other."

_PLAIN = "*.output *.final-state"
_START = f"{_PLAIN} *.initial-state"
PRESUMED = {
    "*.scale": "*.output",
    "*.initial-state": _PLAIN,
    "*.history": "*.output",
    "*.grouped-heads *.strong-decay *.large-beta *.long-memory *.norm *.gates *.slots": _START,
    "*.empty *.split *.rows *.boundaries *.padding *.single-step": f"{_START} *.grouped-heads "
    "*.history *.slots",
    "*.single-step *.strong-decay": "*.gates",
    "*.overflow": f"{_START} *.gates *.strong-decay",
    "*.exactly-causal": "*.output *.causal *.strong-decay",
    "*.sizes *gradients": f"{_START} *.scale *.grouped-heads *.strong-decay *.large-beta *.norm "
    "*.gates *.slots *.history",
    "*.sizes": "*.long-memory",
    "*.empty-gradients": "*.empty *.gradients",
}


def section_and_part(operation: Operation) -> tuple[Section, str]:
    """The section for its clauses beyond the document, and the middle of their ids."""
    spec, _, name = operation.name.partition(".")
    return Section(spec, BEYOND), name.replace("_", "-")


def _beyond(operation: Operation, texts: dict[str, str], reason: str) -> list[Clause]:
    section, part = section_and_part(operation)
    return [
        section.protocol(f"{part}.{name}", text, operation, reason=reason, section=BEYOND)
        for name, text in texts.items()
    ]


def _exactly_causal(operation: Operation) -> list[Clause]:
    text = "Later tokens move earlier outputs no more than two equal calls differ."
    reason = "A model in training can learn to read the future from a leak as small as rounding."
    return _beyond(operation, {"exactly-causal": text}, reason)


def of_every_scan(operation: Operation) -> list[Clause]:
    """What real models and their training ask of any scan."""
    overflow = "A log decay of −inf clears what it fades, and no result is a NaN."
    if traits_of(operation).gates:
        overflow = f"The gates hold where exp(a), exp(b) or exp(A_log) is past float32. {overflow}"
    single_step = (
        "After one token the state is as accurate as float32 makes it, at every precision, "
        "wherever rounding a product's operands would change nothing."
    )
    return [
        *_beyond(operation, {"overflow": overflow}, "The gates of real models overflow."),
        *_beyond(
            operation,
            {"single-step": single_step},
            "The state is float32 so that decoding does not drift, which a gate in 16 bits undoes.",
        ),
        *_exactly_causal(operation),
    ]


def _of_any_kernel(operation: Operation) -> list[Clause]:
    section, part = section_and_part(operation)
    return [*section.purity(part, operation), section.views(part, operation)]


_SIZES = (
    "The results are right with each axis as large as production makes it, and on every repeat of "
    "a large call."
)
_GRADIENTS = "The gradients of all float inputs are right, through both results."


def _texts_of(traits: Traits) -> dict[str, str]:
    texts = {
        "output": "The reads and the last memory follow the rule, from zeros or a given memory.",
        "grouped-heads": GROUPED_HEADS,
    }
    if traits.norm:
        texts["norm"] = "Queries and keys of any length, zero too, are normalised with the 1e-6."
    if traits.gates:
        texts["gates"] = "The gates follow their formulas for slow heads and fast ones."
    else:
        texts["large-beta"] = LARGE_BETA
    texts["strong-decay"] = STRONG_DECAY
    if traits.pooled:
        texts["slots"] = (
            "Each sequence starts and ends in its own slot, in any order and in a pool of any "
            "size. All other slots keep their bits."
        )
        texts["padding"] = "A sequence whose slot is −1 writes nothing, and disturbs no other."
    if traits.packed:
        texts["empty"] = EMPTY
    return texts | {"sizes": _SIZES}


def scan_clauses(operation: Operation, document: Section | None = None) -> list[Clause]:
    """All of one scan's. `document` is the section that has this very form, if one does."""
    traits, (_, part) = traits_of(operation), section_and_part(operation)
    texts = _texts_of(traits)
    if document:
        rule = [document.stated(f"{part}.output", texts.pop("output"), operation)]
        rule += [document.derived(f"{part}.{n}", text, operation) for n, text in texts.items()]
    else:
        rule = _beyond(operation, texts, "The document lacks this form, which models call.")
    training = {} if traits.pooled else {"gradients": _GRADIENTS}
    return [
        *rule,
        *of_every_scan(operation),
        *_beyond(operation, training, "The document has no backward pass, and training needs one."),
        *_of_any_kernel(operation),
    ]


def conv_clauses(operation: Operation) -> list[Clause]:
    texts = {
        "output": "After a history of zeros, each token's output is the SiLU of its window's sum.",
        "history": "The history stands for the inputs before the first token, and the one returned "
        "holds exactly the last inputs, however short the call.",
    }
    if traits_of(operation).packed:
        texts["empty"] = "An empty sequence gets its history back, and disturbs no other."
    texts |= {"sizes": _SIZES, "gradients": _GRADIENTS}
    return [
        *_beyond(operation, texts, "The document leaves out the convolution that its models have."),
        *_exactly_causal(operation),
        *_of_any_kernel(operation),
    ]
