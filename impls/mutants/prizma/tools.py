"""Two ways to put a fault on top of `reference`: around one call, or in one of its classes."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from impls.catalog import Operations
from impls.reference.prizma import Kernels, PrizmaBlock, PrizmaConfig, PrizmaLM
from impls.reference.prizma.adapter import OPERATIONS as REFERENCE
from spec.prizma.operations import OPERATIONS as CONTRACTS

Function = Callable[..., Any]
Scanned = tuple[Tensor, Tensor]

_INPUTS = {contract.name: [value.name for value in contract.inputs] for contract in CONTRACTS}
_PER_TOKEN = ("q", "k", "v", "beta", "beta_erase", "alpha")


class Call:
    """One call of an operation. Its arguments are attributes, under the contract's names."""

    def __init__(self, operation: str, arguments: Mapping[str, Any]) -> None:
        self.operation = operation
        self.arguments = arguments

    def __getattr__(self, name: str) -> Any:
        return self.arguments[name]

    @property
    def length(self) -> int:
        return self.q.shape[2]

    def but(self, **changes: Any) -> "Call":
        return Call(self.operation, {**self.arguments, **changes})

    def run(self, **changes: Any) -> Any:
        """What `reference` returns, with these arguments changed."""
        return REFERENCE[self.operation](*self.but(**changes).arguments.values())

    def tokens(self, start: int | None, stop: int | None) -> "Call":
        """A scan or a window cut down to some of its tokens."""
        given = self.arguments
        return self.but(**{n: given[n][:, :, start:stop] for n in _PER_TOKEN if n in given})

    def in_chunks(self, size: int, scan: Callable[["Call"], Scanned]) -> Scanned:
        """Run `scan` on each chunk, from the state that the one before it returned."""
        state, reads = self.state, []
        for start in range(0, self.length, size):
            out, state = scan(self.tokens(start, start + size).but(state=state))
            reads.append(out)
        return torch.cat(reads, dim=2), state


def offer(name: str, function: Callable[[Call], Any]) -> Operations:
    operation = f"prizma.{name}"

    def call(*arguments: Any) -> Any:
        return function(Call(operation, dict(zip(_INPUTS[operation], arguments, strict=True))))

    return {operation: call}


def rounded(x: Tensor, dtype: torch.dtype = torch.float16) -> Tensor:
    """`x` with the mantissa of `dtype`. Its range and its gradient stay as they are."""
    mantissa, exponent = torch.frexp(x.detach())
    return x + (torch.ldexp(mantissa.to(dtype).to(x.dtype), exponent) - x.detach())


def with_gradient(x: Tensor, change: Callable[[Tensor], Tensor]) -> Tensor:
    """`x`, with `change` applied to the gradient that flows back through it."""
    x = x.clone()
    if x.requires_grad:
        x.register_hook(change)
    return x


def _overriding(base: Any, members: Mapping[str, Any]) -> Any:
    if unknown := [name for name in members if not hasattr(base, name)]:
        raise AttributeError(f"{base.__name__} has nothing to override called {unknown[0]}")
    return type(base.__name__, (base,), dict(members))


def model_with(**members: Any) -> Operations:
    """The model, with these members of `PrizmaLM` overridden."""
    return {"prizma.model": _overriding(PrizmaLM, members).from_weights}


def block_with(**methods: Function) -> Operations:
    return model_with(block_type=_overriding(PrizmaBlock, methods))


def kernels_with(**methods: Function) -> Operations:
    return model_with(kernels_type=_overriding(Kernels, methods))


def model_after(change: Callable[[Any], object]) -> Operations:
    """The model, after `change` has altered it in place."""

    def build(call: Call) -> PrizmaLM:
        model = call.run()
        change(model)
        return model

    return offer("model", build)


def reconfigure(model: Any, **changes: Any) -> None:
    """Make the blocks follow other options, with the weights that they have."""
    config: PrizmaConfig = model.config.model_copy(update=changes)
    for block in model.blocks:
        block.config = config
