"""The fused scan. One kernel covers every write rule; scan.h has the equations."""

import torch
from torch import Tensor

from seqconform.impls.compiled.checks import check_shapes
from seqconform.impls.compiled.operators import Operator
from seqconform.impls.compiled.prizma.library import OPERATIONS_LIBRARY

STRETCH = 64  # steps between the memories in the notes; a multiple of every vector's lanes


def noted_rows(steps: int, keys: int) -> int:
    """Of one head's notes: a memory for each stretch, and a row for each step."""
    return (steps + STRETCH - 1) // STRETCH * keys + steps


def _sizes(k: Tensor, v: Tensor) -> tuple[int, ...]:
    batch, heads, length, writes, keys = k.shape
    return batch * heads, length, writes, keys, v.shape[-1], STRETCH


def _forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    write: Tensor,
    erase: Tensor | None,
    alpha: Tensor | None,
    state: Tensor,
    error_gated: bool,
    noting: bool,
) -> list[Tensor]:
    sizes = check_shapes(
        q=(q, "B H T K"),
        k=(k, "B H T N K"),
        v=(v, "B H T N V"),
        beta=(write, "B H T N"),
        beta_erase=(erase, "B H T N"),
        alpha=(alpha, "B H T"),
        state=(state, "B H V K"),
    )
    if sizes["N"] == 0:
        raise ValueError("k must hold at least one sub-step")
    inputs = (q, k, v, write, erase, alpha, state)
    outputs = [v.new_empty(*q.shape[:3], sizes["V"]), torch.empty_like(state)]
    steps = sizes["T"] * sizes["N"] if noting else 0
    notes = v.new_empty(*q.shape[:2], noted_rows(steps, sizes["K"]), sizes["V"])
    OPERATIONS_LIBRARY.call(
        "scan_forward", *inputs, *outputs, notes if noting else None, *_sizes(k, v), error_gated
    )
    return [*outputs, notes]


def _backward(
    d_outputs: list[Tensor],
    q: Tensor,
    k: Tensor,
    v: Tensor,
    write: Tensor,
    erase: Tensor | None,
    alpha: Tensor | None,
    state: Tensor,
    error_gated: bool,
    noting: bool,
) -> list[Tensor]:
    inputs = (q, k, v, write, erase, alpha, state)
    gradients = [None if each is None else torch.empty_like(each) for each in inputs]
    d_out, d_last, notes = d_outputs
    if not noting:  # a graph that was exported without gradients
        notes = _forward(*inputs, error_gated, True)[-1]
    OPERATIONS_LIBRARY.call(
        "scan_backward", d_out, d_last, *inputs[:-1], notes, *gradients, *_sizes(k, v), error_gated
    )
    return [each for each in gradients if each is not None]


SCAN = Operator("prizma_scan", _forward, _backward)
