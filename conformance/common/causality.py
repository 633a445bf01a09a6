"""Causality with no allowance for rounding: the code is held to its own repeatability."""

import itertools
from collections.abc import Sequence

import numpy as np

from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.common.part import Inputs, Part, as_tuple
from seqconform.spec.tensor import Array

_REPEATS = 8  # of each call, before a difference is put down to the later tokens


def require_exact_causality(
    trial: Trial, part: Part, inputs: Inputs, others: Inputs, seed: int
) -> None:
    """Later tokens move earlier results no more than two equal calls differ.

    The later ones come from `others`, from each of three positions on.
    """
    per_token = [x for x in part.operation.inputs if x.kind == "float" and "T" in x.shape]
    axes = {value.name: value.shape.index("T") for value in per_token}
    length = inputs[per_token[0].name].shape[axes[per_token[0].name]]
    if length == 1:
        return
    first = as_tuple(part.call(trial, inputs))
    for position in sorted({1 + seed % (length - 1), length // 2, length - 1}):
        changed = {
            name: np.concatenate(
                [
                    np.split(inputs[name], [position], axis)[0],
                    np.split(others[name], [position], axis)[1],
                ],
                axis,
            )
            for name, axis in axes.items()
        }
        _require_unmoved(trial, part, inputs, inputs | changed, first, position)


def _require_unmoved(
    trial: Trial, part: Part, inputs: Inputs, changed: Inputs, first: Sequence[Array], position: int
) -> None:
    outputs = part.operation.outputs
    axes = {n: x.shape.index("T") for n, x in enumerate(outputs) if "T" in x.shape}

    def earlier(results: Sequence[Array]) -> Array:
        cut = (np.split(results[n], [position], axis)[0] for n, axis in axes.items())
        return np.concatenate([each.ravel() for each in cut]).astype(np.float64)

    def called(given: Inputs) -> Array:
        return earlier(as_tuple(part.call(trial, given)))

    before, after = [earlier(first)], [called(changed)]
    while True:
        moved = min(np.abs(x - y).max() for x, y in itertools.product(before, after))
        noise = max(np.ptp(runs, axis=0).max() for runs in (before, after))
        if moved <= noise or len(before) == _REPEATS:
            break
        before.append(called(inputs))
        after.append(called(changed))
    if before[0].any() or after[0].any():  # zeros would show nothing
        trial.require(
            moved <= noise,
            f"with tokens changed from {position} on, an earlier output moves by {moved:.3g}, "
            f"where equal calls differ by {noise:.3g}",
        )
