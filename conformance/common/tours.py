"""Each serving clause's fixed scenario, which covers its orders of calls on every seed."""

import itertools
from collections.abc import Callable, Mapping
from typing import TypeAlias

from hypothesis import strategies as st

from seqconform.conformance.checks.check import Case, Cases
from seqconform.conformance.common.drawing import generators
from seqconform.conformance.common.manners import REFILLED
from seqconform.conformance.common.sessions import (
    MODEL_MANNERS,
    PIECE,
    PLAIN_RULES,
    STEP,
    Load,
    Machine,
    Session,
    row_patterns,
)
from seqconform.conformance.core import scope

_DEEPER = 4  # the deep profile's load, in standard ones
_RING = 18  # steps: more than a ring of 16 buffers holds
_UNEVEN = {2: (3, 1), 3: (2, 5, 3), 4: (2, 5, 5, 3)}  # the rows' lengths, by their number


def many_requests(machine: Machine, load: Load) -> None:
    """Half of the requests end early, and half wait until all have come. Any use follows any."""
    pairs = list(itertools.product(load.uses, repeat=2))
    orders = itertools.chain(
        (pairs[each] for each in machine.rng.permutation(len(pairs))), itertools.repeat([STEP])
    )
    # Requests of other sizes come on top, since a pool may be kept for each size.
    batches = [
        rows for n in range(load.requests) for rows in ([1, 2 + n % 2] if n % 15 == 7 else [1])
    ]
    waiting: dict[int, list[tuple[str, int]]] = {}
    for rows, order, prompt in zip(batches, orders, itertools.cycle(load.prompts)):
        waiting[machine.use(machine.start(rows), prompt)] = list(order)
        while sum(map(bool, waiting.values())) > 3:
            request = machine.any_of([each for each in waiting if waiting[each]])
            machine.use(request, waiting[request].pop(0))
            if not waiting[request] and request % 2 == 0:
                machine.close(request)
    for request in list(machine.open):
        machine.close(machine.use(request, *waiting[request], STEP))


def long_decode(machine: Machine, load: Load) -> None:
    request = machine.use(machine.start(2), ("prefill", 9), ("steps", load.steps))
    machine.close(machine.use(request, PIECE, STEP))
    for rows in (2, 1, 3):  # what has warmed up for one request must suit the next
        machine.use(machine.start(rows), ("steps", 2))


def shared_prefixes(machine: Machine, load: Load) -> None:
    """A prefix is continued again after each kind of use, by its state and by its tokens."""
    for length, call in itertools.product(load.prefixes, load.prompt_calls):
        short = length != load.prefixes[-1]
        saved = machine.use(machine.start(), (call, length))
        uses = load.uses if short else [STEP, PIECE] if call == load.prompt_calls[0] else []
        forks = [machine.use(machine.fork(saved), use) for use in uses]
        # Each goes on after its siblings have written.
        machine.close(*(machine.use(fork, STEP) for fork in forks))
        machine.use(saved, PIECE, STEP)
        # Prompts that a key made of only some tokens would confuse with it, and then itself.
        for changed in dict.fromkeys((length - 1, length // 2 + 1, 0, -1)):
            request = machine.start(like=saved, changed=changed)
            machine.close(machine.use(request, (call, length), PIECE if changed else STEP))
        for again in (
            (call, "forward", "forward") if short else (call,)
        ):  # a conversation's next turn
            machine.close(
                machine.use(machine.start(like=saved, changed=length), (again, length + 2))
            )
        machine.close(saved)
    _near_misses(machine, load)
    # Rows that have had different tokens now get the same ones.
    request = machine.send(machine.use(machine.start(2), ("prefill", 3)), "suffix", 3)
    machine.close(machine.use(request, PIECE, STEP))
    saved = machine.use(machine.start(), ("prefill", 3))  # a state outlasts a ring of buffers
    machine.close(machine.use(machine.fork(saved), ("steps", _RING)), machine.use(saved, STEP))


def _near_misses(machine: Machine, load: Load) -> None:
    """Each prompt is the last with one more change, so a cache of one entry is fooled as well."""
    length = max((each for each in load.prefixes if each < 300), default=0) + 20
    for call in (*load.prompt_calls, "forward"):
        request = 0
        changes = [(1, False), (length // 3, True), (length - 3, False), (length - 2, True)]
        for changed, swapped in [(-1, False), *changes]:
            request = machine.start(1, request, changed, swapped)
            machine.close(machine.use(request, (call, length)))
        # The rows of one batch, and then those rows but for one token each.
        for changed in (length // 2, length - 4):
            request = machine.start(3, request, changed)
            machine.close(machine.use(request, (call, length), STEP))


def beams(machine: Machine, load: Load) -> None:
    choices = ([1, 0, 2], [2, 2, 0], [1], [2, 0], [0, 1, 2], [1, 2, 0], [0, 0, 1, 2, 1, 2, 2, 0, 1])
    uses = itertools.cycle(load.uses)
    for before in ([], [("prefill", 7)], [("extend", 5), ("steps", load.run)]):
        source = machine.use(machine.start(3), *before)
        tried = choices if before else choices[2:3]
        chosen = [machine.use(machine.select(source, rows), next(uses)) for rows in tried]
        machine.close(*(machine.use(request, STEP) for request in (source, *chosen)))
    beam = machine.select(machine.use(machine.start(), ("prefill", 3)), [0] * 4)
    for turn in range(9):
        earlier = machine.use(beam, STEP) if turn % 4 != 3 else beam
        beam = machine.select(earlier, machine.rng.integers(4, size=4).tolist())
        machine.close(earlier)
    machine.use(beam, STEP)
    crowd = machine.use(
        machine.select(beam, machine.rng.integers(4, size=load.rows).tolist()), STEP
    )
    for rows in (range(load.rows)[::-1], [load.rows - 1, 0, load.rows // 2]):
        machine.use(machine.select(crowd, rows), STEP)
    machine.send(machine.use(machine.start(6), PIECE), "selections", _nearly_in_order(6))
    for batch in range(1, load.selected + 1):
        source = machine.use(machine.start(batch), ("prefill", 3), STEP)
        machine.close(machine.use(machine.send(source, "selections", row_patterns(batch)), STEP))
    late = machine.use(machine.start(2), ("prefill", load.prefixes[-1]), STEP)
    machine.use(machine.select(late, [1, 0]), PIECE, STEP)


def _nearly_in_order(batch: int) -> list[list[int]]:
    """Choices that a short cut takes for the identity, for a slice or for a beam's expansion."""
    rows, middle = list(range(batch)), batch // 2
    repeated = [*rows[:middle], middle - 1, *rows[middle + 1 :]]
    swapped = [*rows[: middle - 1], middle, middle - 1, *rows[middle + 1 :]]
    grown = [sorted(2 * rows), 2 * rows, [*rows, 0]]
    return [rows, repeated, swapped, rows[:-1], rows[1:], rows[::2], swapped[1:-1], *grown]


def uneven_batches(machine: Machine, load: Load) -> None:
    run, long = ("steps", load.run), load.prefixes[-1]
    for side, (rows, width) in itertools.product(("left", "right", "both"), ((1, 3), (3, 9))):
        machine.close(machine.use(machine.pad(machine.start(rows), side, width), run, PIECE))
        request = machine.pad(machine.use(machine.start(rows), run), side, width)
        machine.use(machine.pad(request, machine.any_of(("left", "right")), 4), PIECE, STEP)
        machine.close(request, machine.use(machine.select(request, [2, 0, 1, 0]), STEP))
    for side, rows, width in (("left", 2, long), ("right", 2, long), ("both", load.rows, 3)):
        machine.close(machine.use(machine.pad(machine.start(rows), side, width), ("steps", 2)))
    for batch in range(2, load.selected + 1):
        source = machine.start(batch)
        lengths = itertools.islice(itertools.cycle(_UNEVEN[batch]), machine.open[source])
        machine.send(source, "padded", 5, [[5 - length, length] for length in lengths])
        machine.close(machine.use(machine.send(source, "selections", row_patterns(batch)), STEP))
    # The same tokens under other masks: with the same lengths, and with the same sum of them.
    for spans in (
        ([0, 6], [0, 6]),
        ([0, 6], [2, 4]),
        ([0, 6], [0, 4]),
        ([0, 4], [0, 6]),
        ([1, 5], [0, 5]),
    ):
        request = machine.start(2)
        spans_of_rows = list(itertools.islice(itertools.cycle(spans), machine.open[request]))
        machine.close(machine.use(machine.send(request, "padded", 6, spans_of_rows, True), STEP))


def careless_callers(machine: Machine, load: Load) -> None:
    """Failed calls, each manner of calling, and then several models and copies at once."""
    for count in (1, 3):
        request = machine.use(machine.start(2), ("prefill", 3))
        machine.close(machine.use(machine.send(request, "interrupted", count), STEP))
    machine.close(machine.use(machine.start(), ("prefill", 2), ("kept", _RING)))
    machine.close(first := machine.use(machine.start(2), ("prefill", 12)))
    for manner in MODEL_MANNERS:
        machine.in_manner(manner, first)
        if manner in (REFILLED, "overwritten"):  # what a cache holds of it is now spoiled
            machine.in_manner(manner, first, 1 if manner == REFILLED else -1)
            for changed in (-1, -1, 2):
                request = machine.send(machine.start(2, first, changed), "manner", manner)
                machine.close(machine.use(request, ("forward", 5)))
    for change in (["twin"], ["twin"], ["reload", False], ["reload", True]):
        first = machine.use(machine.start(2), ("prefill", 17), STEP)
        scored, waiting = machine.start(2, first), machine.start(2, first)
        machine.close(machine.use(scored, ("forward", 17)))
        machine.once(*change)
        if change == ["twin"]:  # tables that it builds under autocast must not outlast that
            cast = machine.send(machine.start(2), "manner", "autocast")
            machine.close(machine.use(cast, ("prefill", 17), STEP))
        machine.close(machine.use(machine.start(2, first), ("forward", 17)))
        second = machine.use(machine.start(2, first), ("prefill", 17), STEP)
        machine.close(machine.use(first, STEP), machine.use(second, STEP))
        machine.close(machine.use(waiting, ("prefill", 17)))
    for pickled in (False, True):
        request = machine.pad(machine.use(machine.start(2), ("prefill", 5), STEP), "left", 3)
        machine.close(machine.use(machine.send(request, "copied", pickled), ("steps", 2)))


def changing_weights(machine: Machine, load: Load) -> None:
    """The same prompts come again after each update, of all tensors or of some."""
    first = 0
    for share in (0.5, 0.1, 1, 0):
        if share == 1:  # code that folds or captures its weights may wait until it is warm
            machine.use(machine.start(), ("prefill", 9), ("steps", load.steps // 8 + 4))
        for call in (*load.prompt_calls, "steps", "forward"):
            request = machine.use(machine.start(like=first), (call, 17 if call != "steps" else 2))
            first = first or request
            machine.use(request, *([] if call == "forward" else [STEP]))
        if share:
            machine.update(share)
    # A cache may keep only long prompts.
    prompts = [(call, load.prefixes[-1]) for call in load.prompt_calls]
    sent = [machine.use(machine.start(), prompt) for prompt in prompts]
    machine.update(1)
    for earlier, prompt in zip(sent, prompts, strict=True):
        machine.use(machine.start(like=earlier), prompt, STEP)


Tour: TypeAlias = Callable[[Machine, Load], None]
# By the clause's name: its tour, and the rules that its random walks have besides the plain ones.
TOURS: Mapping[str, tuple[Tour, tuple[str, ...]]] = {
    "requests": (many_requests, ()),
    "long-decode": (long_decode, ()),
    "prefixes": (shared_prefixes, ("fork", "resend")),
    "select": (beams, ("select", "select")),
    "padded": (uneven_batches, ("pad", "pad")),
    "callers": (careless_callers, ("manner",)),
    "updates": (changing_weights, ("update", "resend")),
}


def _kept(draw: st.DrawFn, calls: Session) -> Session:
    """Zero comes up only in shrinking, which can so drop each request that does not matter."""
    kept = {n: draw(st.integers(0, 2**30)) for n in dict.fromkeys(call[1] for call in calls)}
    return [call for call in calls if kept[call[1]]]


@st.composite
def toured(draw: st.DrawFn, cases: Cases, name: str, load: Load) -> Case:
    """A case of `cases`, with the `session` of that name's tour."""
    if scope.current().profile == "deep":
        longer = [*load.prefixes, *(_DEEPER * each for each in load.prefixes[-1:])]
        load = load._replace(
            requests=_DEEPER * load.requests, steps=_DEEPER * load.steps, prefixes=longer
        )
    case, machine = draw(cases), Machine(draw(generators))
    TOURS[name][0](machine, load)
    return case | {"session": _kept(draw, machine.calls)}


@st.composite
def walked(draw: st.DrawFn, cases: Cases, name: str, load: Load, turns: int) -> Case:
    """A case of `cases`, with a `session` in which each turn takes any rule on any open request."""
    case, machine = draw(cases), Machine(draw(generators))
    rules = (*PLAIN_RULES, *TOURS[name][1])
    # The clause's own rules come first, so that even the shortest walk has them.
    for rule in (*TOURS[name][1], *(draw(st.sampled_from(rules)) for _ in range(turns))):
        machine.take_turn(rule, load)
    return case | {"session": _kept(draw, machine.calls)}
