"""Each clause's sessions. They make no calls but the clause's own, a prompt and steps.

So one fault spoils few clauses, and hides no other. Only `mixed` crosses them all.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from seqconform.conformance.common.manners import REFILLED
from seqconform.conformance.common.sessions import (
    MODEL_MANNERS,
    PLAIN_RULES,
    STEP,
    Load,
    Machine,
    Session,
    row_patterns,
)
from seqconform.conformance.core import scope
from seqconform.conformance.core.scope import fit
from seqconform.conformance.lm.rows import BLOCK

Length: TypeAlias = int | str
"""A number of tokens, or "window+3": so many more than the window that the model will name."""

INSIDE, PAST, WELL_PAST = "window-2", "window+1", "window+5"
_STEPS, _MORE_STEPS = ("steps", 2), ("steps", 4)
_LONG_DECODE = {"quick": 35, "standard": 135, "deep": 1100}
_TURNS = 12
_ROUND = 128  # tokens: it ends a block or chunk of any smaller power of two
_LONG_PROMPT = 260  # tokens: as long as any row gets
_CROWD = 7  # rows: more than 4, and no power of two
_OWN_RULES = ("pad", "select", "fork", "merge", "draft", "reset", "resend", "save")


class AnyModel(Machine):
    """The calls that `lm` has besides."""

    def prompted(self, rows: int, *uses: tuple[str, Any]) -> int:
        return self.use(self.start(rows), *uses)

    def pad(self, request: int, side: str, width: int) -> int:
        lengths = [width, *self.rng.integers(1, width, self.open[request] - 1).tolist()]
        side = "left" if side == "both" else side
        return self.send(request, "pad", side, self.rng.permutation(lengths).tolist())

    def select(self, source: int, rows: Sequence[int]) -> int:
        """In place, since libraries have no other way."""
        call = "reorder" if len(rows) == self.open[source] else "resize"
        self.open[source] = fit("B", len(rows))
        return self.send(source, call, [rows[n % len(rows)] for n in range(self.open[source])])

    def merge(self, request: int, other: int) -> int:
        self.open[request] += self.open.pop(other)
        return self.send(request, "merge", other)

    def apply(self, rule: str, request: int, load: Load) -> None:
        pick = self.any_of
        match rule:
            case "pad":  # on a filled state, and on an empty one
                for padded in (request, self.start(3)):
                    self.use(self.pad(padded, pick(("left", "right")), pick((2, 5, 9))), STEP)
            case "merge":
                self.use(self.merge(request, self.prompted(1, pick(load.prompts))), STEP)
            case "draft":
                self.send(request, "draft", pick(("extend", "steps")), 3, pick((1, 2, 3)))
                self.use(request, pick(load.uses))
            case "reset" | "save":
                self.use(self.send(request, rule), pick(load.uses))
            case _:
                super().apply(rule, request, load)


Scenarios: TypeAlias = Callable[[AnyModel], Iterator[object]]
"""It yields after each scenario, which a model that has served nothing else will get."""


def _each(call: str, *argument_lists: Sequence[Any]) -> Scenarios:
    return lambda machine: (machine.once(call, *arguments) for arguments in argument_lists)


def _whole(layout: str, *batches: Sequence[Length]) -> Scenarios:
    def scenarios(machine: AnyModel) -> Iterator[object]:
        for lengths in batches:
            if list(lengths) != list(reversed(lengths)):  # the same shape, laid out otherwise
                machine.once("score", layout, list(reversed(lengths)))
            yield machine.once("score", layout, list(lengths))

    return scenarios


def _generated(door: str, *argument_lists: Sequence[Any]) -> Scenarios:
    """Each list has the prompts' lengths, the number of new tokens, and the method's options."""
    return _each("generate", *([door, *arguments] for arguments in argument_lists))


def _decoded(rows: int, *scenarios: Sequence[tuple[str, Length]]) -> Scenarios:
    return lambda machine: (machine.prompted(rows, *uses) for uses in scenarios)


def _batches(machine: AnyModel) -> Iterator[object]:
    yield machine.prompted(2, ("steps", 3))
    yield machine.prompted(3, ("extend", 5), _STEPS)
    yield machine.prompted(2, ("extend", PAST), _STEPS)
    yield machine.prompted(_CROWD, ("extend", 2), _STEPS)


def _padded(side: str, *earlier: tuple[str, Length]) -> Scenarios:
    def scenarios(machine: AnyModel) -> Iterator[object]:
        for lengths in ([7, 1, 3], [2, WELL_PAST], ["window+9", PAST]):
            request = machine.prompted(len(lengths), *earlier)
            yield machine.use(machine.send(request, "pad", side, lengths), ("steps", 3))

    return scenarios


def _selected(*scenarios: tuple[int, Length, Sequence[Sequence[int]]]) -> Scenarios:
    def each(machine: AnyModel) -> Iterator[object]:
        for rows, length, choices in scenarios:
            request = machine.prompted(rows, ("extend", length))
            for chosen in choices:
                machine.use(machine.select(request, chosen), STEP)
            yield machine.use(request, STEP)

    return each


def _with_every_pattern(call: str, scenarios: Scenarios) -> Scenarios:
    """After those, each sorted choice of three rows and each order of them that is such a call."""

    def each(machine: AnyModel) -> Iterator[object]:
        yield from scenarios(machine)
        for rows in row_patterns(3):
            telling = rows == sorted(rows) or len(set(rows)) == len(rows)
            if (
                telling
                and len(rows) <= max(3, len(set(rows)) + 1)
                and (len(rows) == 3) == (call == "reorder")
            ):
                request = machine.select(machine.prompted(3, ("extend", 2)), rows)
                machine.close(machine.use(request, STEP))
        yield None

    return each


def _callers(machine: AnyModel) -> Iterator[object]:
    for manner in MODEL_MANNERS:
        if manner == "inference mode":  # it needs a warm model
            machine.in_manner("watched")
        again = machine.in_manner(manner)
        if manner in (REFILLED, "overwritten"):  # what a cache holds of it is now spoiled
            machine.in_manner(manner, again, changed=1 if manner == REFILLED else -1)
        yield None


def _rollbacks(machine: AnyModel) -> Iterator[object]:
    for length, drafts in (
        (2, [("extend", 2, 1)]),
        (INSIDE, [("extend", 4, 3), ("steps", 2, 2)]),
        (WELL_PAST, [("steps", 3, 1), ("extend", 5, 4)]),
        (2, [("steps", 8, 7)]),  # a cache that drops its front cannot go back so far
        (3, 2 * [("extend", 2 * BLOCK + 2, 2 * BLOCK + 1)]),
    ):
        request = machine.prompted(1, ("extend", length))
        for draft in drafts:
            machine.use(machine.send(request, "draft", *draft), _STEPS)
        yield None
    # A cache of prefixes has seen the draft whole, and another request now sends it.
    first = machine.prompted(1, ("extend", BLOCK - 2))
    machine.use(machine.send(first, "draft", "extend", 3, 3), STEP)
    yield machine.use(machine.start(like=-first), ("extend", BLOCK + 1), STEP)


def _after(call: str, *uses: tuple[str, Length]) -> Scenarios:
    def scenarios(machine: AnyModel) -> Iterator[object]:
        for length, later in ((3, [_STEPS]), (PAST, uses)):
            request = machine.prompted(1, ("extend", length), STEP)
            yield machine.use(machine.send(request, call), *later)

    return scenarios


def _long_decodes(machine: AnyModel) -> Iterator[object]:
    yield machine.prompted(1, ("extend", 3), ("steps", _LONG_DECODE[scope.current().profile]))
    yield machine.prompted(1, ("extend", 253), ("steps", 6))  # caches grow by blocks of 256


def _one_after_another(machine: AnyModel) -> Iterator[object]:
    for rows, length in ((1, 1), (1, 2), (2, 1)):
        machine.close(machine.prompted(1, ("extend", 6), STEP))
        yield machine.prompted(rows, ("extend", length), STEP)
    # A longer request, then prompts that a cache of prefixes could confuse with it.
    prompt = ("extend", f"window+{2 * BLOCK}")
    machine.close(first := machine.prompted(1, prompt, STEP))
    for changed in (0, 2, -1):
        machine.close(machine.use(machine.start(like=first, changed=changed), prompt, STEP))
    yield machine.once("score", "batch", [1])
    # Each prompt is the last with one more change: a late token, or two that change places.
    request = 0
    for changed, swapped in ((-1, False), (_LONG_PROMPT - 20, False), (_LONG_PROMPT // 3, True)):
        request = machine.start(1, request, changed, swapped)
        machine.close(machine.use(request, ("extend", _LONG_PROMPT), STEP))
    yield None


def _interleaved(machine: AnyModel) -> Iterator[object]:
    for lengths in ((4, 4), (PAST, 2)):
        requests = [machine.prompted(1, ("extend", length)) for length in lengths]
        for request in requests:
            machine.use(request, STEP)
        machine.once("score", "batch", [3])
        for request in requests:
            machine.use(request, STEP)
        yield None


def _merges(machine: AnyModel) -> Iterator[object]:
    for lengths in ((5, 2, 7), (1, WELL_PAST, INSIDE)):
        batch = machine.prompted(1, ("extend", lengths[0]))
        for length in lengths[1:]:
            machine.use(machine.merge(batch, machine.prompted(1, ("extend", length))), _STEPS)
        yield None
    # Several tokens at once, when one row has wrapped round a ring buffer and the other has not.
    batch = machine.merge(machine.prompted(1, ("extend", PAST)), machine.prompted(1, STEP))
    yield machine.use(batch, STEP, ("extend", 2), STEP)


def _forks(machine: AnyModel) -> Iterator[object]:
    for uses in ([("extend", 3)], [("extend", PAST), STEP]):
        source = machine.prompted(1, *uses)
        forks = [machine.fork(source), machine.fork(source)]
        for request in (*forks, source, *forks):  # each goes on after the others have written
            machine.use(request, STEP)
        yield None


def _mixed(machine: AnyModel) -> Iterator[object]:
    """Each other call comes after padding, on rows of unequal length. Then a random walk."""
    for first, later in (("left", "right"), ("right", "left")):
        request = machine.send(machine.start(3), "pad", first, [5, 1, 3])
        machine.use(machine.select(request, [1, 2, 0]), STEP, ("extend", 2))
        machine.use(machine.send(request, "draft", "extend", 3, 2), STEP)
        fork = machine.use(machine.send(machine.fork(request), "save"), STEP)
        machine.use(machine.select(fork, [2, 0]), STEP)
        machine.use(machine.merge(fork, machine.prompted(1, ("extend", 2))), ("extend", 2))
        machine.use(machine.send(fork, "pad", later, [1, 3, 2]), STEP)
        yield machine.use(machine.send(request, "reset"), ("extend", 2), STEP)
    request = machine.send(machine.start(2), "pad", "left", [5, 1])  # with pads still in sight
    yield machine.use(machine.send(request, "save"), STEP)
    plain = machine.rng.choice(PLAIN_RULES, _TURNS - len(_OWN_RULES)).tolist()
    for rule in machine.rng.permutation([*_OWN_RULES, *plain]).tolist():
        machine.take_turn(rule, Load())
    yield None


_UNPOSITIONED = 3 * [("unpositioned", 1)]
# In the last, the padded row too is so long that windows and indexers leave tokens out.
_UNEVEN: Sequence[Sequence[Length]] = ([9, 1, 4], [3, WELL_PAST], ["window+10", "window+7"])

# By clause: the method that it needs besides the first three, and its scenarios.
SCENARIOS: Mapping[str, tuple[str | None, Scenarios]] = {
    "lm.forward.memory": (None, lambda machine: iter([None])),  # each case ends with that check
    "lm.forward.repeatable": (None, _whole("batch", [1], [9], [WELL_PAST])),
    "lm.forward.causal": (None, _each("causal", [2, 1], [7, 3], ["window+9", PAST], [70, 37])),
    "lm.forward.batch": (
        None,
        _whole("batch", [1, 1], [5, 5, 5], [WELL_PAST, WELL_PAST], _CROWD * [_ROUND]),
    ),
    "lm.forward.left-padded": ("forward_padded", _whole("left", *_UNEVEN)),
    "lm.forward.right-padded": ("forward_padded", _whole("right", *_UNEVEN)),
    "lm.forward.packed": (
        "forward_packed",
        _whole("packed", [5, 1, 3], [WELL_PAST, PAST], [_ROUND, 3]),
    ),
    "lm.cache.step": (None, _decoded(1, [("steps", 3)], [("steps", BLOCK + 1)])),
    "lm.cache.prefill": (
        "extend",
        _decoded(1, *([("extend", n), _MORE_STEPS] for n in (2, INSIDE, "window+0", 67, _ROUND))),
    ),
    "lm.cache.batch": (None, _batches),
    "lm.cache.split": (
        "extend",
        _decoded(
            1,
            [("extend", 3), ("extend", 2), ("extend", 1), ("extend", 4), STEP],
            [STEP, ("extend", INSIDE), ("extend", 5), _STEPS, ("extend", PAST), STEP],
            [("extend", 7), ("extend", 67), STEP],
        ),
    ),
    "lm.cache.inferred-positions": (
        "extend_without_positions",
        _decoded(1, *([("unpositioned", n), *_UNPOSITIONED] for n in (3, PAST))),
    ),
    "lm.cache.left-padded": ("extend_padded", _padded("left")),
    "lm.cache.right-padded": ("extend_padded", _padded("right")),
    "lm.cache.padded-turn": ("extend_padded", _padded("left", ("extend", 4))),
    "lm.cache.right-padded-turn": ("extend_padded", _padded("right", ("extend", 4))),
    "lm.cache.reorder": (
        "select",
        _with_every_pattern(
            "reorder", _selected((3, 5, [[2, 0, 1], [1, 1, 0]]), (2, PAST, [[1, 0]]))
        ),
    ),
    "lm.cache.resize": (
        "select",
        _with_every_pattern(
            "resize",
            _selected(
                (3, 5, [[2, 0], [1, 0, 1], [2]]),
                (1, PAST, [[0, 0, 0], [2, 1]]),
                (2, BLOCK + 1, [[0, 1, 0]]),
            ),
        ),
    ),
    "lm.cache.rollback": ("rollback_state", _rollbacks),
    "lm.cache.saved": ("reload_state", _after("save", _MORE_STEPS)),
    "lm.cache.long-decode": (None, _long_decodes),
    "lm.serving.after-another": (None, _one_after_another),
    "lm.serving.interleaved": (None, _interleaved),
    "lm.cache.merge": ("merge_states", _merges),
    "lm.cache.fork": (None, _forks),
    "lm.cache.reset": ("reset_state", _after("reset", ("extend", 3), _STEPS)),
    "lm.serving.mixed": (None, _mixed),
    "lm.serving.callers": (None, _callers),
    "lm.generate.greedy": ("generate_greedy", _generated("greedy", [[1], 3], [[INSIDE], 6])),
    "lm.generate.batch": (
        "generate_greedy",
        _generated("greedy", [[4, 4], 2], [[7, 1, 3], 3], [[2, WELL_PAST], 3]),
    ),
    "lm.generate.beams": ("generate_beams", _generated("beams", [[5], 6, 3], [[3, 3], 5, 2])),
    "lm.generate.chunked-prefill": (
        "generate_chunked",
        _generated("chunked", [[7], 2, 3], [["window+9"], 2, 5]),
    ),
    "lm.generate.chunked-batch": (
        "generate_chunked",
        _generated("chunked", [[7, 2], 2, 3], [[4, "window+9"], 2, 5]),
    ),
    "lm.generate.second-turn": (
        "generate_turns",
        _generated("turns", [[3, 4], 2], [[INSIDE, 1, 3], 2]),
    ),
    "lm.generate.assisted": ("generate_assisted", _generated("assisted", [[2], 12], [[PAST], 8])),
    "lm.generate.assisted-turn": (
        "generate_assisted_turns",
        _generated("assisted_turns", [[3, 4], 3], [[INSIDE, 2], 5]),
    ),
    "lm.generate.static-cache": (
        "generate_static",
        _generated("static", [[INSIDE], 5], [[PAST], 3], [[6, 3], 3]),
    ),
    "lm.generate.static-chunked": (
        "generate_static_chunked",
        _generated("static_chunked", [[7], 2, 3], [["window+9"], 2, 5]),
    ),
    "lm.generate.continuous-batching": (
        "generate_continuous",
        _generated(
            "continuous", [[5, 12], 4, 2], [[3, PAST, 1, 7, 2], 5, 3], [[_ROUND, 67, _ROUND], 4, 3]
        ),
    ),
}


def sessions_of(clause: str, machine: AnyModel) -> list[Session]:
    sessions: list[Session] = []
    for _ in SCENARIOS[clause][1](machine):
        sessions.append([["variant", 0, len(sessions)], *machine.calls])
        machine.calls, machine.open = [], {}
    return sessions
