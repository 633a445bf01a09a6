"""Values that pass through a narrower number format than the run's."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from evidence.catalog import Operations, entry
from evidence.mutants.thretnet import RIGHT
from evidence.mutants.thretnet.recurrent import with_results
from evidence.mutants.thretnet.shared import Advanced
from evidence.mutants.tools import Call, after_call, mutate, rounded, with_gradient, wrap
from seqconform.impls.reference.thretnet import Bank, Kernels, ThRetNetLM, ThRetNetState
from seqconform.impls.reference.thretnet.retention import DECAYS
from seqconform.impls.reference.thretnet.rows import Rows
from seqconform.spec.thretnet.operations import (
    BUTTERFLY,
    CLASS_PHASE,
    DECAYED_SUM,
    MODEL,
    SELECT_BANKS,
)


@entry("thretnet.class-phase.equation")
def positions_in_bfloat16() -> Operations:
    """Positions are rounded to bfloat16, which is exact only up to 256."""
    return mutate(Kernels, CLASS_PHASE, angles=lambda self, at: RIGHT.angles(at.bfloat16().long()))


@entry("thretnet.selection.equation")
def reads_in_half_precision() -> Operations:
    """The reads are rounded to float16."""
    return wrap(SELECT_BANKS, lambda c: c.run(reads=rounded(c.reads)))


def _after_prefill(change: Callable[[ThRetNetState], ThRetNetState]) -> Operations:
    def prefill(self: ThRetNetLM, tokens: Tensor) -> Advanced:
        logits, state = ThRetNetLM.prefill(self, tokens)
        return logits, change(state)

    return mutate(ThRetNetLM, prefill=prefill)


@entry("thretnet.model.cached", slow=True)
def cache_in_half_precision() -> Operations:
    """Prefill stores its banks in float16."""
    return _after_prefill(
        lambda state: state._replace(
            banks={n: Bank(rounded(b.state), b.count) for n, b in state.banks.items()}
        )
    )


@entry("thretnet.butterfly.identity", "thretnet.butterfly.linear")
def butterfly_in_half_precision() -> Operations:
    """The input is rounded to float16."""
    return wrap(BUTTERFLY, lambda c: c.run(x=rounded(c.x)))


@entry("thretnet.butterfly.equation")
def butterfly_folded_in_tf32() -> Operations:
    """From 256 rows on, the stages are folded into a matrix with TF32's precision."""

    def butterfly(c: Call) -> Tensor:
        return c.run() if c.x[..., 0].numel() < 256 else c.x @ rounded(c.run(x=torch.eye(256)))

    return wrap(BUTTERFLY, butterfly)


@entry("thretnet.model.parallel", slow=True)
def model_positions_in_bfloat16() -> Operations:
    """The model rounds positions to bfloat16, which is exact only up to 256."""
    return mutate(Kernels, angles=lambda self, at: RIGHT.angles(at.bfloat16().long()))


@entry("thretnet.model.float32")
def products_in_tf32() -> Operations:
    """Dense products round their inputs as TF32 does."""
    return mutate(Kernels, linear=lambda self, x, w, b=None: F.linear(rounded(x), rounded(w), b))


@entry("thretnet.model.parallel", slow=True)
def one_matrix_in_half_precision() -> Operations:
    """One layer's MLP keeps its second matrix in float16."""
    return after_call(
        MODEL, lambda model: (w := model.layers[6].mlp_down.weight.data).copy_(rounded(w))
    )


@entry("thretnet.decayed-sum.decay")
def decays_in_bfloat16() -> Operations:
    """The decays are rounded to bfloat16, which makes them 1 from head 4 on."""
    return mutate(Kernels, DECAYED_SUM, decays=torch.tensor(DECAYS).bfloat16().tolist())


@entry("thretnet.decayed-sum.decay")
def slowest_decay_in_float16() -> Operations:
    """The decays are rounded to float16, which changes head 7 alone."""
    return mutate(Kernels, DECAYED_SUM, decays=torch.tensor(DECAYS).half().tolist())


@entry("thretnet.decayed-sum.gradient")
def key_gradient_in_bfloat16() -> Operations:
    """The keys' gradient is rounded to bfloat16."""
    return wrap(DECAYED_SUM, lambda c: c.run(k=with_gradient(c.k, lambda g: g.bfloat16().to(g))))


@entry("thretnet.recurrent.equation")
def final_state_in_half_precision() -> Operations:
    """Only the returned state is rounded to float16."""
    return with_results(lambda read, state, count: (read, rounded(state), count))


@entry("thretnet.model.sizes", slow=True)
def step_clock_in_float16() -> Operations:
    """A single token's position passes through float16, which has no odd numbers past 2,048."""

    def positions(rows: Rows, regions: Tensor, clock: Tensor) -> Tensor:
        exact = Rows.positions(rows, regions, clock)
        return exact.half().long() if exact.shape[1] == 1 else exact

    return mutate(Rows, positions=positions)
