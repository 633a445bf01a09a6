"""A server's use of one model, as a state machine. A run of it is a session, for `server.py`.

Hypothesis draws the walk and shrinks it. Its own RuleBasedStateMachine switches rules off at random
and leaves no data to save, so the machine is a strategy: a failing session then replays from
its file. `tours.py` has the fixed scenarios.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from seqconform.conformance.common.drawing import Rng
from seqconform.conformance.common.manners import MANNERS
from seqconform.conformance.core.scope import fit

Session: TypeAlias = list[list[Any]]
"""Calls, each as [a method of `Server`, the request's number, further arguments]."""

STEP, PIECE = ("steps", 1), ("extend", 2)
PROMPTS = (1, 2, 3, 5, 17)
PLAIN_RULES = ("start", "use", "use", "use", "close")  # every random walk has these
# The others are about a kernel's float arguments.
MODEL_MANNERS = [name for name in MANNERS if name not in ("handed on", "shared", "expanded")]


class Load(NamedTuple):
    """Each count is just past a power of two, where a pool, a counter or a block of keys ends."""

    requests: int = 0
    steps: int = 70
    prefixes: Sequence[int] = ()  # the last is the long one
    rows: int = 10  # of the largest batch
    selected: int = 2  # batches of up to so many rows get each of their `row_patterns`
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

    def start(self, rows: int = 1, like: int = 0, changed: int = -1, swapped: bool = False) -> int:
        """A new request. It is sent the tokens of request `like`, apart from the one `changed`.

        With `swapped`, that one changes places with the next.
        """
        rows, how = fit("B", rows), [like, changed, True] if swapped else [like, changed]
        return self._begin("start", rows, rows, *(how if like else []))

    def send(self, request: int, call: str, *arguments: Any) -> int:
        self.calls.append([call, request, *arguments])
        return request

    def once(self, call: str, *arguments: Any) -> int:
        """A call that needs no state."""
        del self.open[request := self._begin(call, 0, *arguments)]
        return request

    def in_manner(self, manner: str, like: int = 0, changed: int = -1) -> int:
        """A whole request that makes each kind of call so."""
        request = self.send(self.start(2, like, changed), "manner", manner)
        self.use(request, ("prefill", 5), ("steps", 2))
        self.send(self.pad(request, "left", 3), "reorder", list(range(self.open[request]))[::-1])
        self.close(self.use(request, STEP))
        return request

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
            case "manner":  # inference mode needs a warm model
                self.in_manner(pick(MODEL_MANNERS[:-1]))
            case "update":
                self.update(pick((1, 0.5)))


def row_patterns(batch: int) -> list[list[int]]:
    """Every choice of up to three of its rows, and of four every sorted one and every order."""
    rows = range(batch)
    few = (each for count in (1, 2, 3) for each in itertools.product(rows, repeat=count))
    four = (*itertools.combinations_with_replacement(rows, 4), *itertools.permutations(rows, 4))
    return list(map(list, dict.fromkeys((*few, *four))))
