"""Ways in which callers use any kernel or model. Each is a clause that a spec gets unasked."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

from seqconform.spec.clause import Clause
from seqconform.spec.language_model import MODEL_METHODS
from seqconform.spec.operation import Operation

SECTION = "Ways of use, for every spec"


@dataclass(frozen=True, kw_only=True)
class WayOfUse:
    """The clause `SPEC.PART.name`, for each operation that it applies to.

    Other clauses are given by globs of the last part of their ids.
    """

    name: str
    text: str
    reason: str
    # It applies to an operation that has such a clause, and borrows the cases of the first.
    builds_on: tuple[str, ...]
    methods: tuple[
        str, ...
    ] = ()  # it applies to a model that may have these; with none, to kernels
    presumes: tuple[str, ...] = ()  # beside the clause that it builds on
    # Any further condition, on the operation and the clauses that the spec has written for it.
    suits: Callable[[Operation, Sequence[Clause]], bool] = lambda operation, clauses: True


_GRADIENTS = ("gradients", "gradient")
_LOOPS = "Training loops do all of these, and a fault there spoils a run in silence."
_ARRANGEMENTS = (
    "any {} frozen, a kept graph, several passes at once, accumulation, checkpointing, "
    "evaluations in between, and a loss that is scaled, partial or infinite"
)
KERNEL_TRAINING = WayOfUse(
    name="training",
    text=f"A training loop gets the results and gradients of a plain pass, and no other effect: "
    f"with {_ARRANGEMENTS.format('inputs')}.",
    reason=_LOOPS,
    builds_on=_GRADIENTS,
    presumes=("*-gradients", "inputs-unchanged", "independent-calls", "views"),
)
MODEL_TRAINING = WayOfUse(
    name="training",
    text=f"A training loop gets the logits and gradients of a plain pass, and no other effect: "
    f"with {_ARRANGEMENTS.format('weights')}.",
    reason=_LOOPS,
    builds_on=(*_GRADIENTS, "*"),
    methods=("forward", "trainable"),
    presumes=("inputs-unchanged", "independent-calls"),
)
CHUNKED_TRAINING = WayOfUse(
    name="chunked-training",
    text="Gradients flow through the state: rows that go through several calls of `extend`, "
    "`extend_padded` and `select` give the gradients of whole rows.",
    reason="Long rows are trained in chunks. A model whose `extend` records no graph, or raises "
    "under autograd, skips this.",
    builds_on=(*_GRADIENTS, "*"),
    methods=("forward", "trainable", "init_state", "extend"),
    presumes=("training", "split", "extend", "step", "recurrent", "select", "padded"),
)
CHANGED_WEIGHTS = WayOfUse(
    name="changed-weights",
    text="Logits and gradients are those of the present weights, however an optimiser or a loader "
    "has changed them, and after `train()` and `eval()` in any order.",
    reason="Many such changes move no version counter, and others replace the tensor.",
    builds_on=("updates", *_GRADIENTS, "*"),
    methods=("forward", "trainable", "init_state", "step"),
)


def _takes_arrays(operation: Operation, _clauses: Sequence[Clause]) -> bool:
    return any(value.shape for value in operation.inputs)


def _has_rows(operation: Operation, _clauses: Sequence[Clause]) -> bool:
    return any("B" in value.shape or value.is_offsets for value in operation.inputs)


def _is_language_model(operation: Operation, _clauses: Sequence[Clause]) -> bool:
    """One that is built from weights, and whose methods of the usual names are the usual ones."""
    usual = {method.name: method.call_text for method in MODEL_METHODS}
    alike = all(
        usual.get(each.name, each.call_text) == each.call_text for each in operation.methods
    )
    return alike and [value.kind for value in operation.inputs] == ["plain", "arrays"]


def _lacks_serving_clauses(operation: Operation, clauses: Sequence[Clause]) -> bool:
    has_them = any(fnmatchcase(clause.id, "*.serving.*") for clause in clauses)
    return _is_language_model(operation, clauses) and not has_them


_DECODING = ("forward", "init_state", "step")
_OTHERS_REQUESTS = "A server batches the requests of strangers, and pads batches with any values."
KERNEL_SERVING = WayOfUse(
    name="serving",
    text="A call's results depend neither on earlier calls, however alike or spoiled, nor on the "
    "storage of its arguments, the calling thread or torch's modes.",
    reason="A server makes millions of calls, from buffers that it refills, and outlives errors.",
    builds_on=("sizes", "independent-calls", "*"),
    presumes=("independent-calls", "inputs-unchanged", "views"),
    suits=_takes_arrays,
)
KERNEL_NEIGHBOURS = WayOfUse(
    name="neighbours",
    text="A row's results are the same whatever the other rows hold, NaNs and infinities too.",
    reason=_OTHERS_REQUESTS,
    builds_on=("sizes", "independent-calls", "*"),
    presumes=("rows", "boundaries", "independent-calls"),
    suits=_has_rows,
)
MODEL_NEIGHBOURS = WayOfUse(
    name="neighbours",
    text="A request whose values are NaN changes no logit of another, in its batch or later.",
    reason=_OTHERS_REQUESTS,
    builds_on=("sizes", "*"),
    methods=_DECODING,
    presumes=("requests", "select", "padded"),
    suits=_is_language_model,
)
MODEL_SERVING = WayOfUse(
    name="serving",
    text="Each of a server's requests gets the logits that a fresh model gives its rows, however "
    "requests overlap, share prefixes, are padded or selected, and however the model is called.",
    reason="Servers rely on this, and the spec has no clauses of its own on serving.",
    builds_on=("sizes", "*"),
    methods=_DECODING,
    suits=_lacks_serving_clauses,
)
WAYS_OF_USE: tuple[WayOfUse, ...] = (
    KERNEL_SERVING,
    KERNEL_NEIGHBOURS,
    MODEL_SERVING,
    MODEL_NEIGHBOURS,
    KERNEL_TRAINING,
    MODEL_TRAINING,
    CHUNKED_TRAINING,
    CHANGED_WEIGHTS,
)


class GenericClause(NamedTuple):
    clause: Clause
    way: WayOfUse
    base: str  # the id of the clause that it builds on


def generic_clauses(operation: Operation, written: Sequence[Clause]) -> Iterator[GenericClause]:
    """Those of one operation. Where the spec's author has used the same id, that clause stays."""
    taken = {clause.id for clause in written}
    own = [x for x in written if x.operations == (operation.name,) and x.subject != "document"]
    methods = {method.name for method in operation.methods}
    for way in WAYS_OF_USE:
        applies = methods >= set(way.methods) and bool(methods) == bool(way.methods)
        if not (applies and way.suits(operation, own)) or not (bases := _named(own, way.builds_on)):
            continue
        prefix = operation.name if methods else bases[0].rpartition(".")[0]
        clause = Clause(
            id=f"{prefix.replace('_', '-')}.{way.name}",
            text=way.text,
            section=SECTION,
            basis="protocol",
            operations=(operation.name,),
            reason=way.reason,
            presumes=tuple(dict.fromkeys([bases[0], *_named(own, way.presumes)])),
        )
        if clause.id not in taken:
            own.append(clause)
            yield GenericClause(clause, way, bases[0])


def _named(clauses: Sequence[Clause], patterns: Sequence[str]) -> list[str]:
    ids = [clause.id for clause in clauses]
    return [each for name in patterns for each in ids if fnmatchcase(each, f"*.*.{name}")]
