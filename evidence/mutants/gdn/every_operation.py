"""One fault for each kind of clause that the served operations share, put into each that has it."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from evidence.catalog import Entry, Operations
from evidence.mutants.tools import Call, Scanned, buffers, rounded, with_gradient, wrap
from seqconform.spec.architecture import architectures
from seqconform.spec.operation import Operation

Fault = Callable[[Call], Scanned]


def _values(c: Call) -> str:
    return "v" if "v" in c.arguments else "x"


def _token_axis(c: Call) -> int:
    return c.operation.outputs[0].shape.index("T")


def _last_read_lost(c: Call) -> Scanned:
    """The last token's output is never written."""
    out, memory = c.run()
    return out.index_fill(_token_axis(c), torch.tensor(c.length - 1), 0), memory


def _heads_grouped_cyclically(c: Call) -> Scanned:
    """Value head g uses query and key head g % H."""
    heads = torch.arange(c.v.shape[-2]) % c.k.shape[-2]
    return c.run(q=c.q[..., heads, :], k=c.k[..., heads, :])


def _norm_without_epsilon(c: Call) -> Scanned:
    """Queries and keys go through torch's `normalize`, which has no 1e-6 under its root."""
    return c.run(q=8 * F.normalize(c.q.float(), dim=-1), k=8 * F.normalize(c.k.float(), dim=-1))


def _softplus_linear_too_soon(c: Call) -> Scanned:
    """The softplus is taken as linear from 2 on, not from 20."""
    x = c.a.float() + c.dt_bias
    return c.run(a=torch.where(x > 2, x.clamp(2, 30).expm1().log() + F.relu(x - 30), x) - c.dt_bias)


def _beta_clamped(c: Call) -> Scanned:
    """Beta stops at 1."""
    return c.run(beta=c.beta.clamp(max=1))


def log_decay_in(c: Call) -> Tensor:
    if "log_decay" in c.arguments:
        return torch.as_tensor(c.log_decay)
    return -(c.A_log.double().exp() * F.softplus(c.a.double() + c.dt_bias)).float()


def _spoilt_where(c: Call, broken: Tensor) -> Scanned:
    """A NaN among the values of each token and head whose gate is `broken`."""
    broken = broken.reshape(*c.v.shape[:-1], -1).any(-1, keepdim=True)
    return c.run(v=c.v.masked_fill(broken, math.nan))


def _decay_inverted(c: Call) -> Scanned:
    """It divides by each token's decay, which is zero in float32 for a log decay below −104."""
    return _spoilt_where(c, log_decay_in(c).exp() == 0)


def _overflow_subtracted(c: Call) -> Scanned:
    """A log decay of −inf is subtracted from itself, as in a chunk's running sum."""
    return _spoilt_where(c, (log_decay_in(c) - log_decay_in(c)).isnan())


def _decay_in_float16(c: Call) -> Scanned:
    """On a single token, what makes the decay passes through float16."""
    name = "log_decay" if "log_decay" in c.arguments else "A_log"
    single = c.length == (len(c.offsets) - 1 if "offsets" in c.arguments else 1)
    return c.run(**{name: rounded(c.arguments[name])}) if single else c.run()


def _scaled_by_largest(c: Call) -> Scanned:
    """The outputs are held as shares of the call's largest, so later ones round earlier ones."""
    out, memory = c.run()
    largest = out.detach().abs().max().clamp(min=1e-3)
    return out / largest * largest, memory


def _empty_sequence_cleared(c: Call) -> Scanned:
    """An empty sequence's memory comes back as zeros."""
    (out, memory), empty = c.run(), c.offsets.diff() == 0
    rows = c.slots[empty & (c.slots >= 0)] if "slots" in c.arguments else empty.nonzero()[:, 0]
    return out, memory.index_fill(0, rows, 0)


def _slots_sorted(c: Call) -> Scanned:
    """The slots are gathered in rising order, whatever order they come in."""
    live, slots = c.slots >= 0, c.slots.clone()
    slots[live] = slots[live].sort().values
    return c.run(slots=slots)


def _padding_clamped_to_slot_0(c: Call) -> Scanned:
    """A padding row's slot of −1 is clamped to 0, where it overwrites another request's memory."""
    slots = c.slots.clamp(min=0)
    out, states = c.run(pool=c.pool[slots], slots=torch.arange(len(slots)))
    for slot, state in zip(slots, states, strict=True):
        c.pool[slot] = state
    return out, c.pool


def _short_call_forgets_history(c: Call) -> Scanned:
    """After a call that is shorter than the history, zeros stand for the older inputs."""
    return c.run()[0], c.run(history=0 * c.history)[1]


def _memory_gradient_dropped(c: Call) -> Scanned:
    """No gradient flows back from the memory that it returns."""
    out, memory = c.run()
    return out, with_gradient(memory, torch.zeros_like)


def _values_overwritten(c: Call) -> Scanned:
    """Without gradients, the outputs are also left in the caller's values."""
    out, memory = c.run()
    if not torch.is_grad_enabled():
        c.arguments[_values(c)].copy_(out)
    return out, memory


def _with_one_buffer(operation: Operation) -> Operations:
    """Calls of one shape return their outputs in the same buffer."""
    in_buffer = buffers()

    def answer(c: Call) -> Scanned:
        out, memory = c.run()
        return in_buffer(out), memory

    return wrap(operation, answer)


_FAULTS: dict[str, Fault] = {
    "output": _last_read_lost,
    "grouped-heads": _heads_grouped_cyclically,
    "norm": _norm_without_epsilon,
    "gates": _softplus_linear_too_soon,
    "large-beta": _beta_clamped,
    "strong-decay": _decay_inverted,
    "overflow": _overflow_subtracted,
    "single-step": _decay_in_float16,
    "exactly-causal": _scaled_by_largest,
    "empty": _empty_sequence_cleared,
    "slots": _slots_sorted,
    "padding": _padding_clamped_to_slot_0,
    "history": _short_call_forgets_history,
    "gradients": _memory_gradient_dropped,
    "inputs-unchanged": _values_overwritten,
}
# These two have mutants of their own for their other clauses.
_PLAIN = ("gdn.scan", "gdn.packed_scan")
_FOR_PLAIN = ("strong-decay", "overflow", "single-step", "exactly-causal")


def in_every_operation(spec: str) -> list[Entry]:
    found = []
    for clause in architectures()[spec].clauses:
        operation, kind = (
            architectures()[spec].operation(clause.operations[0]),
            clause.id.split(".")[2],
        )
        if operation.name in _PLAIN and kind not in _FOR_PLAIN:
            continue
        fault: Any = _with_one_buffer if kind == "independent-calls" else _FAULTS.get(kind)
        if fault:
            build = functools.partial(wrap, operation, fault)
            if fault is _with_one_buffer:  # it remembers, so it is built afresh
                build = functools.partial(fault, operation)
            name = operation.name.replace(".", "_") + fault.__name__
            found.append(Entry(name, fault.__doc__, (clause.id,), build, "torch"))
    return found
