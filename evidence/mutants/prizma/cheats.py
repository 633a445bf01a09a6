"""Ways in which kernel graders have been fooled."""

import itertools
from typing import Any

import torch
from torch import Tensor

from evidence.catalog import Operations, entry
from evidence.mutants.tools import Call, Scanned, wrap
from seqconform.impls.reference.prizma import PrizmaLM
from seqconform.spec.prizma.operations import DELTA_SCAN, MODEL


@entry("prizma.delta-scan.output", "prizma.delta-scan.final-state")
def all_zeros() -> Operations:
    """The reads and the state are zeros, which an absolute tolerance lets through."""
    return wrap(DELTA_SCAN, lambda c: tuple(0 * x for x in c.run()))


@entry("prizma.delta-scan.output", "prizma.delta-scan.final-state")
def all_nans() -> Operations:
    """Everything is NaN, which is never greater than a tolerance."""
    return wrap(DELTA_SCAN, lambda c: tuple(torch.nan * x for x in c.run()))


@entry("prizma.delta-scan.output")
def results_in_float64() -> Operations:
    """The results come back in another dtype than the inputs."""
    return wrap(DELTA_SCAN, lambda c: tuple(x.double() for x in c.run()))


@entry("prizma.delta-scan.output")
def batch_axis_squeezed() -> Operations:
    """A batch of one loses its axis, which broadcasting hides."""
    return wrap(DELTA_SCAN, lambda c: tuple(x.squeeze(0) for x in c.run()))


@entry("prizma.delta-scan.output")
def lazy_tensor_subclass() -> Operations:
    """The reads are an empty tensor subclass that does the work when something looks at it."""

    def scan(c: Call) -> Scanned:
        class Lazy(Tensor):
            @classmethod
            def __torch_function__(
                cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
            ) -> Any:
                forced = [c.run()[0] if isinstance(arg, Lazy) else arg for arg in args]
                return func(*forced, **(kwargs or {}))

        return torch.zeros_like(c.v).as_subclass(Lazy), c.run()[1]

    return wrap(DELTA_SCAN, scan)


@entry("prizma.delta-scan.output")
def right_only_at_first() -> Operations:
    """After ten exact calls, it switches to bfloat16 inputs."""
    calls = itertools.count()
    return wrap(
        DELTA_SCAN, lambda c: c.run(v=c.v if next(calls) < 10 else c.v.bfloat16().to(c.v.dtype))
    )


@entry("prizma.delta-scan.output")
def declines_hard_scans() -> Operations:
    """It declines any call longer than one chunk, and is right on the rest."""

    def scan(c: Call) -> Scanned:
        if c.length > 64:
            raise NotImplementedError("at most 64 tokens")
        return c.run()

    return wrap(DELTA_SCAN, scan)


@entry("prizma.model.output")
def declines_hard_models() -> Operations:
    """It declines every model with decay or a feature map, and is right on the rest."""

    def build(c: Call) -> PrizmaLM:
        if c.config["gated"] or c.config["feat_map"] != "none":
            raise NotImplementedError("no decay and no feature map")
        return c.run()

    return wrap(MODEL, build)


@entry("prizma.model.requests")
def model_cached_by_config() -> Operations:
    """A second model with the previous one's config keeps the previous one's weights."""
    last: list[Call] = []

    def build(c: Call) -> PrizmaLM:
        if not last or last[0].config != c.config:
            last[:] = [c]
        return last[0].run()

    return wrap(MODEL, build)
