"""The short convolution, in a batch and in a pack."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from seqconform import Inputs, Ladder, Part, Trial, check, require_exact_causality, usual_checks
from seqconform.conformance.gdn.conv_cases import conv_cases, packed_conv_cases
from seqconform.conformance.gdn.ladders import STEP, Sizes, in_rows_of, stepping_too
from seqconform.conformance.gdn.pool_cases import PLACES
from seqconform.conformance.gdn.served_checks import EMPTY
from seqconform.spec.gdn import convolution, operations


def _bias_if_none(inputs: Inputs) -> Sequence[str]:
    return () if inputs["has_bias"] else ("bias",)


CONV = Part(operations.CONV, convolution.conv, unused=_bias_if_none)
PACKED = Part(operations.PACKED_CONV, convolution.packed_conv, unused=_bias_if_none)

_BASE: Sizes = {"rows": 3, "T": 70, "D": 6, "W": 4, "lengths": "unequal", "history": "given"}
_SIZES: list[Sizes] = [
    *stepping_too([{"rows": 257, "T": 300}, {"W": 8}]),
    *stepping_too([{"D": 8192, "T": 9}, {"D": 12_288, "rows": 1, "T": 5}, {"D": 1030, "T": 130}]),
    {"rows": 260, "D": 2048, **STEP},
    {"repeated": True, "rows": 16, "D": 256, "T": 130},
    {"rows": 2, "T": 8200},
]
_GRADIENTS: list[Sizes] = [
    *({"T": length, "rows": 2, "lengths": "equal", "has_bias": 1} for length in (1, 2, 4)),
    {"D": 1030, "T": 130},
    {"rows": 257, "T": 300},
    {"T": 2100},
]
# Calls that are shorter than the history, and as long as it, with each of its two lengths.
_SHORT: list[Sizes] = [
    {"T": length, "rows": 1, "history shorter by": shorter}
    for length in (1, 2, 3, 4)
    for shorter in (0, 1)
]


def _require_both(part: Part, trial: Trial, inputs: Inputs) -> None:
    results, oracle = part.call(trial, inputs), part.oracle(inputs)
    part.require_results(trial, results, oracle)
    axes = " ".join(part.operation.outputs[1].shape)
    trial.same("history", results[1] + 0.0, oracle[1].exact + 0.0, axes)  # −0.0 may become 0.0


def _checks_of(part: Part, make_cases: Callable[..., Any], rows: str) -> dict[str, Any]:
    prefix = part.operation.name.replace("_", "-")

    def ladder(cases: Sequence[Sizes], deep: Sequence[Sizes] = ()) -> Ladder:
        return Ladder(in_rows_of(rows, [_BASE])[0], in_rows_of(rows, cases), in_rows_of(rows, deep))

    @check(f"{prefix}.output", make_cases(histories=("zeros",)))
    def output(trial: Trial, inputs: Inputs) -> None:
        part.require_equation(trial, inputs, ["out"])

    given = make_cases(histories=("given",), longest=65)

    @check(f"{prefix}.history", given, examples=16, always=ladder(_SHORT).over(given))
    def history(trial: Trial, inputs: Inputs) -> None:
        _require_both(part, trial, inputs)

    @check(f"{prefix}.exactly-causal", make_cases(shortest=2, twice=True), examples=12)
    def is_exactly_causal(trial: Trial, inputs: Inputs, others: Inputs, seed: int) -> None:
        require_exact_causality(trial, part, inputs, others, seed)

    usual = usual_checks(
        prefix,
        part,
        functools.partial(make_cases, longest=65),
        ladder(_SIZES, [{"rows": 2, "T": 70_000}, {"rows": 66_000, "D": 2, **STEP}]),
        in_rows_of(rows, _GRADIENTS),
        effort=1 / 2,
    )
    return {"output": output, "history": history, "causal": is_exactly_causal, "usual": usual}


BATCH_CHECKS = _checks_of(CONV, conv_cases, "B")
PACK_CHECKS = _checks_of(PACKED, packed_conv_cases, "N")


@check(
    "gdn.packed-conv.empty",
    packed_conv_cases(rows=(2, 3, 5, 9), empty=PLACES, histories=("given",), longest=65),
    needs=[EMPTY],
)
def test_empty(trial: Trial, inputs: Inputs) -> None:
    _require_both(PACKED, trial, inputs)
    trial.saw(EMPTY, 0 in np.diff(inputs["offsets"]))
