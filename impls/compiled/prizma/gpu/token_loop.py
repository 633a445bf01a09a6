"""The memory's recurrence as two Triton kernels that hold S in registers from token to token.

    out = S q      S ← α S      u = g (write v − erase S k)      S ← S + u kᵀ

g is 1 + tanh ‖v − S k‖ if ERROR_GATED, and otherwise 1. Batch and heads are one axis. A program
owns a tile [HEADS, ROWS, KEYS] of S: whole rows, which only g ties to one another. There is no
matrix product, so TF32 cannot arise.

The interpreter spends a millisecond on each call of a jit function, and `tl.sum` is one. So the
loops call no helper, and reduce with the combiner that `tl.sum` itself passes on. That
combiner is private: pyproject.toml has the range of Triton that it is tested in.
"""

# Triton reads a kernel's annotations itself, and its arguments have no Python types.
# ruff: noqa: ANN001, ANN201, ANN202
# mypy: ignore-errors

import triton
import triton.language as tl
from triton.language.standard import _sum_combine as add

LOADS_IN_FLIGHT = tl.constexpr(4)  # no load depends on S, so they can run ahead of the arithmetic
RUNTIME_SIZES = ("heads", "length", "interval")


@triton.jit
def _tile(heads, length, K, V, HEADS, ROWS, KEYS):
    """Offsets and masks of this program's part of S and of the first token's vectors and gates."""
    head = tl.program_id(0).to(tl.int64) * HEADS + tl.arange(0, HEADS)[:, None, None]
    row = tl.program_id(1) * ROWS + tl.arange(0, ROWS)[None, :, None]
    key = tl.arange(0, KEYS)[None, None, :]
    is_head = head < heads
    is_key, is_row = is_head & (key < K), is_head & (row < V)
    gates = head * length
    cells = (head * V + row) * K + key
    return cells, gates * K + key, gates * V + row, gates, is_key & is_row, is_key, is_row, is_head


@triton.jit(do_not_specialize=RUNTIME_SIZES)
def forward(
    q, k, v, write, erase, alpha, state,
    out, last,
    checkpoints,  # None, or [segments, heads, V, K]: S before every `interval`-th token
    heads, length, interval,
    K: tl.constexpr, V: tl.constexpr, ERROR_GATED: tl.constexpr,
    HEADS: tl.constexpr, ROWS: tl.constexpr, KEYS: tl.constexpr,
):  # fmt: skip
    heads, length, interval = heads.to(tl.int64), length.to(tl.int64), interval.to(tl.int64)
    cells, first_keys, first_rows, first_gates, is_cell, is_key, is_row, is_head = _tile(
        heads, length, K, V, HEADS, ROWS, KEYS
    )
    memory = tl.load(state + cells, is_cell, 0.0)
    for segment in range(tl.cdiv(length, interval)):
        if checkpoints is not None:
            tl.store(checkpoints + segment * heads * V * K + cells, memory, is_cell)
        start = segment * interval
        for t in tl.range(start, tl.minimum(start + interval, length), num_stages=LOADS_IN_FLIGHT):
            keys, rows, gates = first_keys + t * K, first_rows + t * V, first_gates + t
            read = tl.reduce(memory * tl.load(q + keys, is_key, 0.0), 2, add, keep_dims=True)
            tl.store(out + rows, read, is_row)
            k_t, v_t = tl.load(k + keys, is_key, 0.0), tl.load(v + rows, is_row, 0.0)
            memory *= tl.load(alpha + gates, is_head, 0.0)
            predicted = tl.reduce(memory * k_t, 2, add, keep_dims=True)
            update = tl.load(write + gates, is_head, 0.0) * v_t
            update -= tl.load(erase + gates, is_head, 0.0) * predicted
            if ERROR_GATED:
                error = v_t - predicted
                surprise = tl.sqrt(tl.reduce(error * error, 1, add, keep_dims=True))
                update *= 2 / (1 + tl.exp(-2 * surprise))  # 1 + tanh
            memory += update * k_t
    tl.store(last + cells, memory, is_cell)


@triton.jit(do_not_specialize=RUNTIME_SIZES)
def backward(
    q, k, v, write, erase, alpha, checkpoints,
    d_out, d_last,
    d_q, d_k,  # [row blocks, heads, T, K]: the caller sums over the blocks
    d_v,
    d_write, d_erase, d_alpha,  # [heads, T, V]: the caller sums over the rows
    d_state,
    history,  # [programs, interval, HEADS, ROWS, KEYS]: S before each token of one segment
    heads, length, interval,
    K: tl.constexpr, V: tl.constexpr, ERROR_GATED: tl.constexpr,
    HEADS: tl.constexpr, ROWS: tl.constexpr, KEYS: tl.constexpr,
):  # fmt: skip
    """Last segment first: replay it from its checkpoint, then walk back through it.

    Undoing the writes would need no history, but dividing by α doubles the error at each token.
    """
    heads, length, interval = heads.to(tl.int64), length.to(tl.int64), interval.to(tl.int64)
    cells, first_keys, first_rows, first_gates, is_cell, is_key, is_row, is_head = _tile(
        heads, length, K, V, HEADS, ROWS, KEYS
    )
    block = tl.program_id(1).to(tl.int64)
    d_q += block * heads * length * K
    d_k += block * heads * length * K
    TILE: tl.constexpr = HEADS * ROWS * KEYS
    history += (block * tl.num_programs(0) + tl.program_id(0)) * interval * TILE
    lanes = tl.arange(0, HEADS)[:, None, None] * ROWS + tl.arange(0, ROWS)[None, :, None]
    first_slots = lanes * KEYS + tl.arange(0, KEYS)[None, None, :]

    d_memory = tl.load(d_last + cells, is_cell, 0.0)
    segments = tl.cdiv(length, interval)
    for done in range(segments):
        segment = segments - 1 - done
        start = segment * interval
        end = tl.minimum(start + interval, length)
        slots = first_slots - start * TILE  # token t uses slots + t · TILE
        memory = tl.load(checkpoints + segment * heads * V * K + cells, is_cell, 0.0)
        for t in tl.range(start, end, num_stages=LOADS_IN_FLIGHT):
            keys, rows, gates = first_keys + t * K, first_rows + t * V, first_gates + t
            tl.store(history + (slots + t * TILE), memory)
            k_t, v_t = tl.load(k + keys, is_key, 0.0), tl.load(v + rows, is_row, 0.0)
            memory *= tl.load(alpha + gates, is_head, 0.0)
            predicted = tl.reduce(memory * k_t, 2, add, keep_dims=True)
            update = tl.load(write + gates, is_head, 0.0) * v_t
            update -= tl.load(erase + gates, is_head, 0.0) * predicted
            if ERROR_GATED:
                error = v_t - predicted
                surprise = tl.sqrt(tl.reduce(error * error, 1, add, keep_dims=True))
                update *= 2 / (1 + tl.exp(-2 * surprise))
            memory += update * k_t
        tl.debug_barrier()  # a thread may read what another one stored

        # Loading ahead here would stage whole tiles, and a wide one overflows shared memory.
        for t in range(end - 1, start - 1, -1):
            keys, rows, gates = first_keys + t * K, first_rows + t * V, first_gates + t
            before = tl.load(history + (slots + t * TILE))
            k_t, v_t = tl.load(k + keys, is_key, 0.0), tl.load(v + rows, is_row, 0.0)
            write_t = tl.load(write + gates, is_head, 0.0)
            erase_t = tl.load(erase + gates, is_head, 0.0)
            alpha_t = tl.load(alpha + gates, is_head, 0.0)
            decayed = before * alpha_t
            predicted = tl.reduce(decayed * k_t, 2, add, keep_dims=True)
            update = write_t * v_t - erase_t * predicted

            d_update = tl.reduce(d_memory * k_t, 2, add, keep_dims=True)
            if ERROR_GATED:
                error = v_t - predicted
                surprise = tl.sqrt(tl.reduce(error * error, 1, add, keep_dims=True))
                odds = tl.exp(-2 * surprise)
                gain = 2 / (1 + odds)
                d_gain = tl.reduce(d_update * update, 1, add, keep_dims=True)
                # tanh' is gain² · odds. The norm's gradient at a zero error is taken as 0.
                direction = error / tl.where(surprise > 0, surprise, 1.0)
                d_error = d_gain * gain * gain * odds * direction
                update, d_update = gain * update, gain * d_update
                d_v_t, d_predicted = write_t * d_update + d_error, -erase_t * d_update - d_error
            else:
                d_v_t, d_predicted = write_t * d_update, -erase_t * d_update
            tl.store(d_v + rows, d_v_t, is_row)
            tl.store(d_write + rows, d_update * v_t, is_row)
            tl.store(d_erase + rows, -d_update * predicted, is_row)
            d_k_t = tl.reduce(d_memory * update + decayed * d_predicted, 1, add, keep_dims=True)
            tl.store(d_k + keys, d_k_t, is_key)
            d_memory += d_predicted * k_t
            tl.store(d_alpha + rows, tl.reduce(d_memory * before, 2, add, keep_dims=True), is_row)
            d_read = tl.load(d_out + rows, is_row, 0.0)
            tl.store(d_q + keys, tl.reduce(before * d_read, 1, add, keep_dims=True), is_key)
            d_memory = alpha_t * d_memory + d_read * tl.load(q + keys, is_key, 0.0)
        tl.debug_barrier()  # the next replay overwrites the history
    tl.store(d_state + cells, d_memory, is_cell)
