"""Faults only in the delta scan's backward pass."""

import torch

from evidence.catalog import Operations, entry
from evidence.mutants.tools import Call, Scanned, rounded, with_gradient, wrap
from seqconform.impls.reference.prizma import Kernels
from seqconform.spec.prizma.operations import DELTA_SCAN


@entry("prizma.delta-scan.gradients")
def decay_gets_no_gradient() -> Operations:
    """The backward pass leaves out the decay."""
    return wrap(DELTA_SCAN, lambda c: c.run(alpha=c.alpha.detach()))


@entry("prizma.delta-scan.gradients")
def decay_gradient_of_logarithm() -> Operations:
    """The decay gets the gradient of its logarithm, which is right only where it is 1."""
    return wrap(
        DELTA_SCAN, lambda c: c.run(alpha=with_gradient(c.alpha, lambda g: g * c.alpha.detach()))
    )


@entry("prizma.delta-scan.gradients")
def initial_state_gets_no_gradient() -> Operations:
    """The backward pass stops short of the initial state."""
    return wrap(DELTA_SCAN, lambda c: c.run(state=c.state.detach()))


@entry("prizma.delta-scan.gradients")
def final_state_gradient_ignored() -> Operations:
    """The backward pass ignores a loss on the returned state."""

    def scan(c: Call) -> Scanned:
        out, state = c.run()
        return out, with_gradient(state, torch.zeros_like)

    return wrap(DELTA_SCAN, scan)


@entry("prizma.delta-scan.gradients")
def gradient_stops_between_chunks() -> Operations:
    """No gradient crosses from one chunk of 64 to the one before it."""

    def scan(c: Call) -> Scanned:
        return c.in_chunks(
            64,
            lambda part: part.run(state=c.state if part.state is c.state else part.state.detach()),
        )

    return wrap(DELTA_SCAN, scan)


@entry("prizma.delta-scan.gradients")
def key_gradient_in_bfloat16() -> Operations:
    """The keys' gradient is stored in bfloat16."""
    return wrap(
        DELTA_SCAN, lambda c: c.run(k=with_gradient(c.k, lambda g: rounded(g, torch.bfloat16)))
    )


@entry("prizma.delta-scan.gradients")
def closed_gate_gets_no_gradient() -> Operations:
    """The backward pass skips tokens whose write gate is 0, so that gate can never open."""
    return wrap(DELTA_SCAN, lambda c: c.run(beta=c.beta * (c.beta != 0)))


@entry("prizma.delta-scan.gradients")
def backward_inverts_the_write() -> Operations:
    """The backward pass undoes each write by dividing by 1 − β‖k‖², so an overwrite gives NaN."""

    def scan(c: Call) -> Scanned:
        kept = (1 - c.beta * c.k.square().sum(-1)).detach()
        return c.run(beta=with_gradient(c.beta, lambda gradient: gradient * kept / kept))

    return wrap(DELTA_SCAN, scan)


@entry("prizma.delta-scan.gradients")
def training_path_rounds_state() -> Operations:
    """With gradients on, another kernel runs, whose returned state is rounded to bfloat16."""

    def scan(c: Call) -> Scanned:
        out, state = c.run()
        return out, rounded(state, torch.bfloat16) if state.requires_grad else state

    return wrap(DELTA_SCAN, scan)


@entry("prizma.delta-scan.gradients")
def backward_reads_shared_workspace() -> Operations:
    """The backward pass reads the write gates from a workspace that the next call overwrites."""
    workspace: dict[torch.Size, torch.Tensor] = {}

    def scan(c: Call) -> Scanned:
        # `data` hides the overwriting from autograd, as a raw pointer does.
        saved = workspace.setdefault(c.beta.shape, torch.empty_like(c.beta)).data
        saved.copy_(c.beta.detach())
        written = (saved[..., None] * c.v) + (c.beta - c.beta.detach())[..., None] * c.v
        ones = torch.ones_like(c.beta)
        return Kernels().decoupled_scan(c.q, c.k, written, ones, c.beta, c.alpha, c.state)

    return wrap(DELTA_SCAN, scan)
