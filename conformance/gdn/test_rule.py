"""The rule itself. Each clause adds one thing to the plainest cases, so it names its own fault."""

from collections.abc import Callable

from seqconform import Inputs, Ladder, Trial, check, check_each, is_sparing
from seqconform.conformance.gdn import ladders
from seqconform.conformance.gdn.gate_cases import LARGE_BETAS, STRONG_DECAYS
from seqconform.conformance.gdn.part_cases import (
    MILD,
    PER_TOKEN,
    both,
    packed_cases,
    scan_cases,
)
from seqconform.conformance.gdn.parts import PARTS, SCAN
from seqconform.conformance.gdn.served_checks import GROUPED

PLAIN = MILD | {"groups": (1,)}


def require_rule(trial: Trial, inputs: Inputs, *only: str) -> None:
    PARTS[trial.operation].require_equation(trial, inputs, only)


def from_zeros(clause: str, examples: int) -> Callable[[Callable[..., None]], object]:
    always = {
        f"gdn.scan.{clause}": ladders.ladder("B", ladders.PLAIN_SCANS).over(scan_cases()),
        f"gdn.packed-scan.{clause}": ladders.ladder("N", ladders.PLAIN_PACKS).over(packed_cases()),
    }
    cases = both(clause, **PLAIN, states=("zeros",), longest=1030)
    return check_each(cases, examples=examples, always=always)


@from_zeros("output", examples=52)
def test_output(trial: Trial, inputs: Inputs) -> None:
    require_rule(trial, inputs, "out")


@from_zeros("final-state", examples=26)
def test_final_state(trial: Trial, inputs: Inputs) -> None:
    require_rule(trial, inputs, "state")


@check_each(both("initial-state", **PLAIN, states=("given",)), examples=26)
def test_initial_state(trial: Trial, inputs: Inputs) -> None:
    require_rule(trial, inputs)


_ONE_WRITE = scan_cases(**PLAIN | {"betas": ("one",)}, states=("zeros",), longest=2)
_EACH_WIDTH = Ladder({"V": 6, "keys": "random"}, [{"K": width} for width in ladders.HEAD_SIZES])


@check("gdn.scan.scale", _ONE_WRITE, examples=13, always=_EACH_WIDTH.over(_ONE_WRITE))
def test_scale(trial: Trial, inputs: Inputs) -> None:
    require_rule(trial, inputs, "out")


@check_each(
    both("grouped-heads", **PLAIN | {"groups": (2, 3, 4, 8)}),
    examples=16,
    needs=[GROUPED],
    always=ladders.on_both("grouped-heads", ladders.GROUPED),
)
def test_grouped_heads(trial: Trial, inputs: Inputs) -> None:
    require_rule(trial, inputs)
    trial.saw(GROUPED, 1 < inputs["k"].shape[-2] < inputs["v"].shape[-2])


@check_each(
    both("strong-decay", **PLAIN | {"decays": STRONG_DECAYS}),
    examples=18,
    always=ladders.on_both(
        "strong-decay", [*ladders.STEEP, *ladders.STEEPEST], [ladders.STEEP_PACK], group=1
    ),
)
def test_strong_decay(trial: Trial, inputs: Inputs) -> None:
    require_rule(trial, inputs)


@check_each(
    both("large-beta", **PLAIN | {"betas": LARGE_BETAS}),
    examples=16,
    always=ladders.on_both("large-beta", ladders.OVERSHOOTING, group=1),
)
def test_large_beta(trial: Trial, inputs: Inputs) -> None:
    require_rule(trial, inputs)


_STEPS, _FEWER_STEPS = 600, 270
_FAINT = {"decays": ("faint",), "betas": ("trace", "zero"), "states": ("given",)}
_LONG = scan_cases(**PLAIN | _FAINT, rows=(1,), lasting=True)


@check("gdn.scan.long-memory", _LONG, examples=2, simplest=False)
def test_long_memory(trial: Trial, inputs: Inputs) -> None:
    """In one call, and over its first tokens in a call for each, as decoding makes them."""
    require_rule(trial, inputs)
    if trial.supports("T", 1):
        steps = _FEWER_STEPS if is_sparing() else _STEPS
        start, state = {name: inputs[name][:, :steps] for name in PER_TOKEN}, inputs["state"]
        for t in range(start["q"].shape[1]):
            _, state = SCAN.call(trial, {n: x[:, t, None] for n, x in start.items()}, state=state)
        what = "after a call for each token, state"
        trial.close(what, state, SCAN.oracle(inputs, **start)[1], "B G K V")
