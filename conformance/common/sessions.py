"""A server's use of one model, as a state machine. A run of it is a session, for `server.py`.

Hypothesis draws the walk and shrinks it. Its own RuleBasedStateMachine switches rules off at random
and leaves no data to save, so the machine is a strategy: each tour then covers its orders of calls
on every seed, and a failing session replays from its file.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from hypothesis import strategies as st

from seqconform.conformance.checks.check import Case, Cases
from seqconform.conformance.common.drawing import Rng, generators
from seqconform.conformance.core import scope
from seqconform.conformance.core.scope import fit

Session: TypeAlias = list[list[Any]]
"""Calls, each as [a method of `Server`, the request's number, further arguments]."""

STEP, PIECE = ("steps", 1), ("extend", 2)
PROMPTS = (1, 2, 3, 5, 17)
PLAIN_RULES = ("start", "use", "use", "use", "close")  # every random walk has these
_DEEPER = 4  # the deep profile's load, in standard ones


class Load(NamedTuple):
    """Each count is just past a power of two, where a pool, a counter or a block of keys ends."""

    requests: int = 0
    steps: int = 70
    prefixes: Sequence[int] = ()  # the last is the long one
    rows: int = 10  # of the largest batch
    run: int = 3  # a run of this many steps wraps any ring that the model has
    prefill: bool = False  # whether the architecture has that method

    @property
    def uses(self) -> list[tuple[str, int]]:
        return [STEP, ("steps", self.run), ("extend", 1), PIECE, ("extend", self.run + 1)]

    @property
    def prompt_calls(self) -> list[str]:
        return ["prefill", "extend"] if self.prefill else ["extend"]

    @property
    def prompts(self) -> list[tuple[str, int]]:
        return [*itertools.product(self.prompt_calls, PROMPTS), STEP]


class Machine:
    """The calls so far, and the requests that are open, with their numbers of rows."""

    def __init__(self, rng: Rng) -> None:
        self.rng = rng
        self.calls: Session = []
        self.open: dict[int, int] = {}
        self._numbers = itertools.count(1)

    def _begin(self, call: str, rows: int, *arguments: Any) -> int:
        request = next(self._numbers)
        self.open[request] = rows
        self.calls.append([call, request, *arguments])
        return request

    def any_of(self, options: Sequence[Any]) -> Any:
        return options[int(self.rng.integers(len(options)))]

    def start(self, rows: int = 1, like: int = 0, changed: int = -1) -> int:
        """A new request. It is sent the tokens of request `like`, apart from the one `changed`."""
        rows = fit("B", rows)
        return self._begin("start", rows, rows, *([like, changed] if like else []))

    def use(self, request: int, *uses: tuple[str, int | str]) -> int:
        self.calls += [[call, request, count] for call, count in uses]
        return request

    def fork(self, source: int) -> int:
        return self._begin("fork", self.open[source], source)

    def select(self, source: int, rows: Sequence[int]) -> int:
        chosen = itertools.islice(itertools.cycle(rows), fit("B", len(rows)))
        rows = [row % self.open[source] for row in chosen]
        return self._begin("select", len(rows), source, rows)

    def pad(self, request: int, side: str, width: int) -> int:
        """Of several rows, one has no pad and one a single token. A lone row always has pads."""
        lengths = [width, 1, *self.rng.integers(1, width, self.open[request]).tolist()]
        lengths = self.rng.permutation(lengths[: self.open[request]]).tolist()
        lengths = lengths if len(lengths) > 1 else [max(1, width // 3)]
        share = {"right": 0, "both": 0.5, "left": 1}[side]
        spans = [[int(share * (width - length)), length] for length in lengths]
        self.calls.append(["padded", request, width, spans])
        return request

    def close(self, *requests: int) -> None:
        for request in requests:
            del self.open[request]
            self.calls.append(["close", request])

    def update(self, share: float) -> None:
        """A state is of no use once the weights have changed."""
        self.close(*self.open)
        self.calls.append(["update", 0, share])

    def take_turn(self, rule: str, load: Load) -> None:
        """Apply a rule to any open request."""
        candidates = list(self.open) or [self.use(self.start(3), self.any_of(load.prompts))]
        self.apply(rule, self.any_of(candidates), load)

    def apply(self, rule: str, request: int, load: Load) -> None:
        pick, rows = self.any_of, self.open[request]
        match rule:
            case "start":
                self.use(self.start(pick((1, 2, 3))), pick(load.prompts))
            case "use":
                self.use(request, pick(load.uses))
            case "close":
                self.close(request)
            case "fork":
                self.use(self.fork(request), pick(load.uses))
            case "resend":
                again = self.start(rows, like=request, changed=pick((-1, 0, 2)))
                self.use(again, pick(load.prompts))
            case "select":
                chosen = self.rng.integers(rows, size=pick((1, 2, 3, 4))).tolist()
                self.use(self.select(request, chosen), pick(load.uses))
            case "pad":
                self.pad(request, pick(("left", "right", "both")), pick((2, 5, 9)))
            case "update":
                self.update(pick((1, 0.5)))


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
    late = machine.use(machine.start(2), ("prefill", load.prefixes[-1]), STEP)
    machine.use(machine.select(late, [1, 0]), PIECE, STEP)


def uneven_batches(machine: Machine, load: Load) -> None:
    run, long = ("steps", load.run), load.prefixes[-1]
    for side, (rows, width) in itertools.product(("left", "right", "both"), ((1, 3), (3, 9))):
        machine.close(machine.use(machine.pad(machine.start(rows), side, width), run, PIECE))
        request = machine.pad(machine.use(machine.start(rows), run), side, width)
        machine.use(machine.pad(request, machine.any_of(("left", "right")), 4), PIECE, STEP)
        machine.close(request, machine.use(machine.select(request, [2, 0, 1, 0]), STEP))
    for side, rows, width in (("left", 2, long), ("right", 2, long), ("both", load.rows, 3)):
        machine.close(machine.use(machine.pad(machine.start(rows), side, width), ("steps", 2)))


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
