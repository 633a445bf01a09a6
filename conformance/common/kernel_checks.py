"""The checks that any kernel can have, which need only its equation and its cases."""

from collections.abc import Callable, Sequence

from seqconform.conformance.checks.check import Cases, Checks, check
from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.common.gradients import EVERY_LAYOUT
from seqconform.conformance.common.part import Inputs, Part
from seqconform.conformance.common.sizes import Ladder, Sizes
from seqconform.conformance.common.stretching import Stretch, checks_of_stretches


def usual_checks(
    prefix: str,
    part: Part,
    make_cases: Callable[..., Cases],
    ladder: Ladder,
    gradient_rungs: Sequence[Sizes] = (),
) -> Checks:
    """For those of these clauses that the spec has, each after `prefix` and a dot:

    `sizes`, `views`, `gradients`, `inputs-unchanged` and `independent-calls`.
    `make_cases` comes from `part_cases`.
    """
    once, twice = make_cases(), make_cases(twice=True)
    results = [value.name for value in part.operation.outputs if value.kind == "float"]
    trained = [name for name in results if name not in part.untrained]
    losses = [trained, *([name] for name in trained)]
    gradient_ladder = Ladder(ladder.base, [EVERY_LAYOUT, *gradient_rungs])

    @check(f"{prefix}.gradients", twice, always=gradient_ladder.over(once), spare=True)
    def gradients(
        trial: Trial,
        inputs: Inputs,
        seed: int,
        others: Inputs | None = None,
        rung: Sizes | None = None,
    ) -> None:
        loss_on = trained if rung else losses[seed % len(losses)]
        part.require_gradients(trial, inputs, seed, loss_on, others, rung=rung)

    @check(f"{prefix}.inputs-unchanged", once, spare=True)
    def inputs_unchanged(trial: Trial, inputs: Inputs) -> None:
        part.require_inputs_unchanged(trial, inputs)

    @check(f"{prefix}.independent-calls", twice, examples=12, spare=True)
    def independent_calls(trial: Trial, inputs: Inputs, others: Inputs) -> None:
        part.require_independent_calls(trial, inputs, others)

    sizes, views = checks_of_stretches({prefix: Stretch(part, once, ladder)})
    return Checks([*sizes, *views, *gradients, *inputs_unchanged, *independent_calls])
