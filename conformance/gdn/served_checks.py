"""The checks of `spec/gdn/served_clauses.py`, for a scan of any layout and any fusion."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from seqconform import Inputs, Trial, check, require_exact_causality, usual_checks
from seqconform.conformance.gdn import gate_cases as gates
from seqconform.conformance.gdn import ladders
from seqconform.conformance.gdn.part_cases import LENGTHS, MILD
from seqconform.conformance.gdn.pool_cases import ORDERS, PLACES
from seqconform.conformance.gdn.scans import Scan
from seqconform.conformance.gdn.step_cases import as_exact_step

GROUPED = "several key heads that each serve several value heads"
EMPTY = "an empty sequence"
_SITUATIONS: dict[str, Callable[[Inputs], object]] = {
    GROUPED: lambda inputs: 1 < inputs["k"].shape[-2] < inputs["v"].shape[-2],
    EMPTY: lambda inputs: "offsets" in inputs and 0 in np.diff(inputs["offsets"]),
}
_SHORT: dict[str, Any] = MILD | {"longest": 129}
_PLAIN = _SHORT | {"groups": (1,), "orders": ("in order",), "spare": (0,)}
_SEVERAL = (2, 3, 4, 5, 9)


def _rule_check(
    scan: Scan,
    clause: str,
    options: dict[str, Any],
    size_cases: Sequence[ladders.Sizes] = (),
    examples: int = 8,
    needs: Sequence[str] = (),
) -> Any:
    """The rule on cases with these options. The size cases have them too, where they pin none."""
    cases = scan.cases(**options)
    # As it draws them, a plain clause has no groups.
    beside = {"group": 1} if options.get("groups") == (1,) else {}
    always = scan.ladder([beside | case for case in size_cases]).over(cases)

    @check(f"{scan.prefix}.{clause}", cases, examples=examples, always=always, needs=needs)
    def follows_the_rule(trial: Trial, inputs: Inputs) -> None:
        scan.require_rule(trial, inputs)
        for situation in needs:
            trial.saw(situation, _SITUATIONS[situation](inputs))

    return follows_the_rule


def checks_of_every_scan(scan: Scan) -> dict[str, Any]:
    """By the last part of each clause's id."""
    overflows = [{"decay": each, "T": 70} for each in gates.OVERFLOWS]
    overflows += [{"decay": gates.OVERFLOWS[0], **ladders.STEP}]
    if scan.traits.gates:
        overflows += ladders.stepping_too([{"decay": "mild", "rates": "past exp"}])
    overflowing = _PLAIN | {"decays": gates.OVERFLOWS, "rates": ("past exp",), "states": ("given",)}

    one_token = {"longest": 1, "layouts": ("single tokens",), "decays": ("moderate",)}
    steps = scan.cases(**one_token).map(functools.partial(as_exact_step, scan.traits))
    shipped = scan.ladder([{"K": 128, "V": 128, "decay": "moderate", **ladders.STEP}]).over(steps)

    @check(f"{scan.prefix}.single-step", steps, examples=12, always=shipped)
    def steps_in_float32(trial: Trial, inputs: Inputs) -> None:
        scan.part.require_float32_accuracy(trial, inputs, scan.part.operation.outputs[1].name)

    decays = ("brisk", "mild", "moderate", "by head")
    twice = scan.cases(**_SHORT | {"decays": decays}, shortest=2, twice=True)
    chunks = [{"rows": 1, "T": length, "decay": "brisk"} for length in (16, 64, 200)]
    chunks += [{"rows": 1, "T": 130, "H": 1, "K": 128, "V": 128, "decay": "moderate"}]

    @check(
        f"{scan.prefix}.exactly-causal", twice, examples=8, always=scan.ladder(chunks).over(twice)
    )
    def is_exactly_causal(trial: Trial, inputs: Inputs, others: Inputs, seed: int) -> None:
        require_exact_causality(trial, scan.part, inputs, others, seed)

    return {
        "overflow": _rule_check(scan, "overflow", overflowing, overflows, examples=4),
        "single-step": steps_in_float32,
        "exactly-causal": is_exactly_causal,
    }


def _pool_checks(rule: Callable[..., Any]) -> dict[str, Any]:
    given = _SHORT | {"groups": (1,), "longest": 65, "states": ("given",)}
    tiny = {"H": 1, "K": 2, "V": 3, "rows": 5, "slots": "at the ends"}
    pools = ladders.stepping_too(
        [
            *({"slots": order, "rows": 5, "P": 9, "T": 20} for order in ORDERS),
            {**tiny, "P": 70_000, "T": 20},  # past 16-bit slots
            {"rows": 257, "P": 300, "T": 300, "H": 1, "slots": "shuffled"},
        ]
    )
    # Padding comes beside live sequences in the first slot and the last, and with those idle.
    places = (*PLACES, "everywhere")
    padded = [
        *({"padding": at, "rows": 6, "P": 6, "slots": "shuffled", **ladders.STEP} for at in places),
        *({"padding": at, "rows": 6, "P": 20, "T": 90} for at in places),
        {"padding": "anywhere", "rows": 257, "P": 300, "H": 1, **ladders.STEP},
    ]
    return {
        "slots": rule("slots", given, pools),
        "padding": rule("padding", given | {"rows": _SEVERAL, "padding": places}, padded),
    }


def checks_of(scan: Scan) -> dict[str, Any]:
    """One for each of `scan_clauses`."""
    rule, traits = functools.partial(_rule_check, scan), scan.traits
    plain = [*ladders.PLAIN_SCANS, *ladders.stepping_too([{"decay": "moderate", "T": 70}])]
    strong = gates.STRONG_DECAYS + gates.STEEPEST_DECAYS
    found = {
        "output": rule("output", _PLAIN | {"longest": 300}, plain, examples=20),
        "grouped-heads": rule(
            "grouped-heads",
            _PLAIN | {"groups": (2, 3, 4, 8)},
            ladders.stepping_too([{"H": 2, "group": 5, "T": 20}]),
            examples=4,
            needs=[GROUPED],
        ),
        "strong-decay": rule("strong-decay", _PLAIN | {"decays": strong}, ladders.BRIEF_STEEP),
    }
    if traits.norm:
        each_length = ladders.stepping_too([{"norms": each, "T": 9} for each in LENGTHS])
        found["norm"] = rule("norm", _PLAIN | {"norms": LENGTHS}, each_length, examples=4)
    if traits.gates:
        wide = {"decays": ("mild", "moderate"), "rates": ("any", "small"), "betas": ("inside",)}
        found["gates"] = rule("gates", _PLAIN | wide, ladders.LINEAR_SOFTPLUS, examples=4)
    else:
        large = _PLAIN | {"betas": gates.LARGE_BETAS}
        found["large-beta"] = rule("large-beta", large, ladders.OVERSHOOTING[:1], examples=4)
    if traits.pooled:
        found |= _pool_checks(rule)
    if traits.packed:
        empty = _SHORT | {"rows": _SEVERAL, "empty": PLACES, "states": ("given",), "longest": 65}
        places = [{"empty": at, "rows": 6, "lengths": "single tokens"} for at in PLACES]
        found["empty"] = rule("empty", empty, places, examples=6, needs=[EMPTY])
    found["usual"] = usual_checks(
        scan.prefix,
        scan.part,
        functools.partial(scan.cases, longest=65),
        scan.ladder(ladders.BRIEF_SIZES, ladders.SIZES),
        ladders.in_rows_of(scan.rows, ladders.BRIEF_GRADIENTS),
        effort=1 / 3,
    )
    return found | checks_of_every_scan(scan)
