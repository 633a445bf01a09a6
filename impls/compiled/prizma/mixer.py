"""The unit lengths, the scan and the window of a plain block as one operator. See mixer.h.

As operators of their own they take eight more passes over memory, to split and merge the heads.
"""

import struct

import torch
from torch import Tensor

from seqconform.impls.compiled.checks import check_indices, check_shapes, require_shape
from seqconform.impls.compiled.layers import row_count
from seqconform.impls.compiled.native import is_shapes_only
from seqconform.impls.compiled.operators import Operator
from seqconform.impls.compiled.prizma.library import OPERATIONS_LIBRARY
from seqconform.impls.compiled.prizma.scan import STRETCH, noted_rows
from seqconform.spec.prizma.config import L2_EPSILON, PrizmaConfig


def covers(config: PrizmaConfig) -> bool:
    """Whether both branches read by the same queries and keys, and nothing else lies between."""
    both = config.use_workspace and config.use_window and config.route_readout
    more = config.feat_map != "none" or config.n_delta > 1 or config.surprise_gate
    return both and not (more or config.state_norm)


def _shape(write: Tensor, state: Tensor, window: int) -> bytes:
    """`MixerShape` in mixer.h."""
    if is_shapes_only():  # sizes may be symbols, and no kernel runs
        return b""
    (batch, heads, length), width = write.shape, state.shape[-1]
    reach, kept = min(window, length), min(window - 1, length)
    return struct.pack("7qd", batch, heads, length, width, reach, kept, STRETCH, L2_EPSILON)


def _forward(
    qkv: Tensor,
    write: Tensor,
    erase: Tensor | None,
    alpha: Tensor | None,
    state: Tensor,
    lengths: Tensor | None,
    window: int,
    noting: bool,
) -> list[Tensor]:
    sizes = check_shapes(
        qkv=(qkv, "rows tokens channels"),
        beta=(write, "B H T"),
        beta_erase=(erase, "B H T"),
        alpha=(alpha, "B H T"),
        state=(state, "B H D D"),
    )
    batch, heads, length, width = (sizes[axis] for axis in "BHTD")
    if lengths is None:
        require_shape("qkv", qkv, batch, length, 3 * heads * width)
    else:
        require_shape("lengths", lengths, batch)
        check_indices("lengths", lengths, length + 1)
        tokens = row_count(qkv) if is_shapes_only() else int(lengths.sum())
        require_shape("qkv", qkv, 1, tokens, 3 * heads * width)
    kept = (batch, heads, torch.sym_min(window - 1, length), width)
    mixed = qkv.new_empty(*qkv.shape[:2], heads * width)
    outputs = [mixed, torch.empty_like(state), qkv.new_empty(kept), qkv.new_empty(kept)]
    notes = qkv.new_empty(batch, heads, noted_rows(length if noting else 0, width), width)
    OPERATIONS_LIBRARY.call(
        "mixer_forward",
        qkv,
        *(write, erase, alpha, state, lengths),
        *(*outputs, notes if noting else None, _shape(write, state, window)),
    )
    return [*outputs, notes]


def _backward(
    d_outputs: list[Tensor],
    qkv: Tensor,
    write: Tensor,
    erase: Tensor | None,
    alpha: Tensor | None,
    state: Tensor,
    lengths: Tensor | None,
    window: int,
    noting: bool,
) -> list[Tensor]:
    gates, (d_mixed, *d_next, notes) = (write, erase, alpha), d_outputs
    if not noting:  # a graph that was exported without gradients
        notes = _forward(qkv, *gates, state, lengths, window, True)[-1]
    d_gates = [None if each is None else torch.zeros_like(each) for each in gates]
    gradients = [torch.empty_like(qkv), *d_gates, torch.empty_like(state)]
    OPERATIONS_LIBRARY.call(
        "mixer_backward",
        d_mixed,
        *(*d_next, notes, qkv, *gates, lengths),
        *(*gradients, _shape(write, state, window)),
    )
    return [each for each in gradients if each is not None]


MIXER = Operator("prizma_mixer", _forward, _backward, indices=("lengths",))
