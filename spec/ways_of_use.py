"""Ways in which callers use any kernel or model. Each is a clause that a spec gets unasked."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

from seqconform.spec.clause import Clause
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
WAYS_OF_USE: tuple[WayOfUse, ...] = (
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
        if not applies or not (bases := _named(own, way.builds_on)):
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
