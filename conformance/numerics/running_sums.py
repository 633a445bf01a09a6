"""The rounding of a gate's running sums, which every chunked scan has and no token loop does.

A kernel takes the log decay between two tokens as the difference of two running sums, so it errs by
a share of those sums, however small the difference. A token loop on slightly different gates errs
in just the same way. So any equation can be made to, without a chunked form of its own.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from seqconform.spec import evaluation
from seqconform.spec.operation import Operation
from seqconform.spec.tensor import Array

_SAMPLES = (2, 4)  # the odd ones are those of `also_as`
_CHUNK = 256  # the longest usual one
_SHARE = 2.0**-25  # float32's typical error. Left to chance, the one that decides may be near zero
_STEEPEST = -1e4  # a running sum cannot take −inf, so right kernels stop short of it


def with_running_sums(operation: Operation, equation: Callable[..., Any]) -> Callable[..., Any]:
    """`equation`, two of whose rounded samples take each log decay through running sums.

    A log decay is any float argument along T that is nowhere positive. Integers of a shape like
    N+1 are a pack's offsets, at each of which the sums start again.
    """
    inputs = list(enumerate(operation.inputs))
    axes = {n: x.shape.index("T") for n, x in inputs if x.kind == "float" and "T" in x.shape}
    packs = [n for n, x in inputs if x.kind == "int" and "".join(x.shape).endswith("+1")]

    @functools.wraps(equation)
    def summed(*arguments: Any) -> Any:
        rounding = evaluation.current().rounding
        if not rounding or rounding.sample not in _SAMPLES:
            return equation(*arguments)
        given, offsets = list(arguments), arguments[packs[0]] if packs else np.zeros(1, int)
        for position, axis in axes.items():
            gate = np.asarray(given[position])
            if gate.real.any() and gate.real.max() <= 0:
                errors = _errors(gate.real.swapaxes(axis, -1), offsets, rounding.sample)
                given[position] = (gate + errors.swapaxes(axis, -1)).view(type(given[position]))
        return equation(*given)

    return summed if axes else equation


def _errors(log_decay: Array, offsets: Array, sample: int) -> Array:
    """[..., T]: what each log decay is off by, as the difference of two running sums."""
    tokens = np.arange(log_decay.shape[-1])
    in_chunk = (tokens - offsets[np.searchsorted(offsets, tokens, "right") - 1]) % _CHUNK
    steps = np.maximum(log_decay, _STEEPEST)
    totals = steps.cumsum(-1)
    sums = totals - (totals - steps)[..., tokens - in_chunk]
    if sample == _SAMPLES[0]:
        signs = (-1) ** tokens
    else:
        signs = np.random.default_rng(sample).choice((-1, 1), sums.shape)
    errors = _SHARE * signs * sums
    return errors - np.where(in_chunk > 0, np.roll(errors, 1, -1), 0)
