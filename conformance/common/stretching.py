"""The checks that every part has at production sizes, and on views."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from seqconform.conformance.checks.check import Always, Cases, Checks, check_each
from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.common.gradients import EVERY_LAYOUT, STRIDED
from seqconform.conformance.common.part import Inputs, Part
from seqconform.conformance.common.sizes import Ladder, Sizes, pinned

_REPEAT_SECONDS = 1.0
_LAYOUTS = [{"layout": layout} for layout in STRIDED]
_FAR_APART = [{"layout": "far apart"}]


class Stretch(NamedTuple):
    part: Part
    cases: Cases
    results: Ladder
    gradients: Sequence[Sizes] = ()  # a derivative costs several results, so it has fewer rungs


def gradient_rungs(stretches: Mapping[str, Stretch], clause: str) -> dict[str, Always]:
    """For `always`, by the id of each part's gradient clause."""
    return {
        f"{name}.{clause}": Ladder(each.results.base, [EVERY_LAYOUT, *each.gradients]).over(
            each.cases
        )
        for name, each in stretches.items()
        if each.gradients
    }


def _check_each(stretches: Mapping[str, Stretch], clause: str, ladder_of: Any) -> Any:
    named = {f"{name}.{clause}": each for name, each in stretches.items()}
    return check_each(
        {name: pinned(each.cases, **each.results.base) for name, each in named.items()},
        examples=2,
        simplest=False,
        spare=True,
        always={name: ladder_of(each).over(each.cases) for name, each in named.items()},
    )


def checks_of_stretches(stretches: Mapping[str, Stretch]) -> tuple[Checks, Checks]:
    """The tests of the `sizes` and `views` clauses. A key is their ids without that last word."""
    parts = {each.part.operation: each.part for each in stretches.values()}

    def at_any_size(trial: Trial, inputs: Inputs, rung: Sizes | None = None) -> None:
        part = parts[trial.operation]
        oracle = part.oracle(inputs)
        part.require_results(trial, part.call(trial, inputs), oracle, part.determined)
        if rung and rung.get("repeated"):
            repeat = trial.repeat(_REPEAT_SECONDS)
            part.require_results(trial, repeat, oracle, part.determined, "on repeating the call, ")

    def on_views(trial: Trial, inputs: Inputs, rung: Sizes | None = None) -> None:
        parts[trial.operation].require_views(trial, inputs, (rung or {}).get("layout", "by token"))

    def layouts(stretch: Stretch) -> Ladder:
        return Ladder(stretch.results.base, _LAYOUTS, _FAR_APART)

    return (
        _check_each(stretches, "sizes", lambda stretch: stretch.results)(at_any_size),
        _check_each(stretches, "views", layouts)(on_views),
    )
