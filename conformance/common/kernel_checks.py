"""The checks that every kernel of every spec has, which need only its equation and its cases."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from seqconform.conformance.checks.check import Cases, Checks, Property, check
from seqconform.conformance.checks.fixtures import NO_FIXTURES, Fixtures
from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.common.gradients import EVERY_LAYOUT, STRIDED
from seqconform.conformance.common.pairs import Pairs
from seqconform.conformance.common.part import Inputs, Part
from seqconform.conformance.common.sizes import LONG, Ladder, Sizes, each, pinned, repeat_seconds

_LATE = 200  # tokens before the end: past the few that a cache's key may take from there
_CHEAP_VALUES = 2**21


class Draws(NamedTuple):
    """The cases that one clause draws. The fields are those of `Check`."""

    cases: Cases
    examples: int
    simplest: bool = True


def _with_late_tokens_swapped(part: Part, inputs: Inputs) -> Inputs | None:
    """For a cache of prefixes to mistake. A row so wide that a second call is dear has none."""
    floats = [x for x in part.operation.inputs if x.kind == "float" and "T" in x.shape]
    if not 0 < sum(inputs[value.name].size for value in floats) <= _CHEAP_VALUES:
        return None
    order = np.arange(inputs[floats[0].name].shape[floats[0].shape.index("T")])
    order[-_LATE:][:2] = order[-_LATE:][:2][::-1]
    return inputs | {x.name: np.take(inputs[x.name], order, x.shape.index("T")) for x in floats}


def usual_checks(
    prefix: str,
    part: Part,
    make_cases: Callable[..., Cases],
    ladder: Ladder,
    gradient_rungs: Sequence[Sizes] = (),
    deep_gradient_rungs: Sequence[Sizes] = (),
    *,
    gradients: Draws | None = None,
    inputs_unchanged: Draws | None = None,
    independent_calls: Draws | None = None,
    gradient_clause: str = "gradients",
    gradient_needs: Mapping[str, Callable[[Inputs], bool]] | None = None,
    gradient_groups: Callable[[Inputs], Iterable[Sequence[str]] | None] = lambda inputs: None,
    fixtures: Fixtures = NO_FIXTURES,
    effort: float = 1.0,
) -> Checks:
    """For those of these clauses that the spec has, each after `prefix` and a dot:

    `sizes`, `views`, `gradients`, `inputs-unchanged` and `independent-calls`.

    `make_cases` comes from `part_cases`. The last three clauses draw from it too, unless they are
    given `Draws`. `gradient_needs` has a test of the inputs for each situation that must come up,
    and `gradient_groups` gives the tensors that move together. `fixtures` supply whichever of
    `inputs`, `others` and `seed` the cases lack. `effort` scales how many cases those three draw.
    """
    cases, needs = make_cases(), gradient_needs or {}
    results = [value.name for value in part.operation.outputs if value.kind == "float"]
    trained = [name for name in results if name not in part.untrained]
    losses = [trained, *([name] for name in trained)]

    def clause(
        name: str, draws: Draws, size_cases: Ladder | None = None, **options: Any
    ) -> Callable[[Property], Checks]:
        always = size_cases.over(cases) if size_cases else tuple
        options |= {"always": always, "spare": True, "fixtures": fixtures}
        return check(f"{prefix}.{name}", **draws._asdict(), **options)

    small = Draws(pinned(cases, **ladder.base), examples=2, simplest=False)

    pairs = ladder.pairs or Pairs()

    @clause("sizes", small, replace(ladder, pairs=pairs))
    def at_any_size(trial: Trial, inputs: Inputs, rung: Sizes | None = None) -> None:
        oracle, when = part.oracle(inputs), ""
        is_long = rung and rung.get("T", 0) >= LONG and not rung.get("pair")
        if is_long and (decoy := _with_late_tokens_swapped(part, inputs)):
            part.call(trial, decoy)
            when = "after a call that differs only in two late tokens, "
        part.require_results(trial, part.call(trial, inputs), oracle, part.determined, when)
        if rung and rung.get("repeated"):
            repeat = trial.repeat(repeat_seconds())
            part.require_results(trial, repeat, oracle, part.determined, "on repeating the call, ")

    @clause("views", small, Ladder(ladder.base, each(layout=STRIDED), each(layout=["far apart"])))
    def on_views(trial: Trial, inputs: Inputs, rung: Sizes | None = None) -> None:
        part.require_views(trial, inputs, (rung or {}).get("layout", "by token"))

    @clause(
        gradient_clause,
        gradients or Draws(make_cases(twice=True), examples=round(24 * effort)),
        Ladder(
            ladder.base,
            [EVERY_LAYOUT, *gradient_rungs],
            deep_gradient_rungs,
            replace(pairs, deep=True),
        ),
        needs=tuple(needs),
    )
    def differentiates(
        trial: Trial,
        inputs: Inputs,
        seed: int,
        others: Inputs | None = None,
        loss_on: Sequence[str] = (),
        rung: Sizes | None = None,
    ) -> None:
        """Cases with a second call take turns with the losses. Others have one on every result."""
        loss_on = loss_on or (losses[seed % len(losses)] if others else trained)
        part.require_gradients(trial, inputs, seed, loss_on, others, gradient_groups(inputs), rung)
        for situation, came_up in needs.items():
            trial.saw(situation, came_up(inputs))

    @clause("inputs-unchanged", inputs_unchanged or Draws(cases, examples=round(24 * effort)))
    def leaves_inputs(trial: Trial, inputs: Inputs) -> None:
        part.call(trial, inputs)
        trial.require_inputs_unchanged()

    @clause(
        "independent-calls",
        independent_calls or Draws(make_cases(twice=True), examples=round(12 * effort)),
    )
    def keeps_nothing(trial: Trial, inputs: Inputs, others: Inputs) -> None:
        part.require_independent_calls(trial, inputs, others)

    return Checks([*at_any_size, *on_views, *differentiates, *leaves_inputs, *keeps_nothing])
