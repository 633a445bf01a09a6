"""Faults in the backward pass alone."""

import math

import torch
from torch import Tensor

from evidence.catalog import Operations, entry
from evidence.mutants.prizma.conv import with_history
from evidence.mutants.prizma.features import with_quad2
from evidence.mutants.prizma.window import masked, with_attention_weights
from evidence.mutants.prizma.write_rules import with_signal
from evidence.mutants.tools import (
    Call,
    Scanned,
    after_call,
    mutate,
    rounded,
    with_attribute,
    with_gradient,
    wrap,
)
from seqconform.impls.reference.prizma import Kernels, PrizmaBlock, PrizmaLM
from seqconform.spec.prizma.operations import (
    ADDITIVE_SCAN,
    DECOUPLED_SCAN,
    DELTA_SCAN,
    MODEL,
    PRODUCT_SCAN,
    SURPRISE_SCAN,
)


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


@entry("prizma.conv.gradients")
def conv_history_gradient_reversed() -> Operations:
    """The gradient of the returned history goes to the wrong slots."""
    return with_history(lambda c: with_gradient(c.run()[1], lambda gradient: gradient.flip(1)))


@entry("prizma.conv.gradients")
def conv_history_gradient_misses_old_rows() -> Operations:
    """Old rows that survive a short piece get no gradient from the returned history."""
    return with_history(lambda c: c.run(history=c.history.detach())[1])


@entry("prizma.feature-map.gradients")
def feature_length_gets_no_gradient() -> Operations:
    """quad2's backward pass treats the length as a constant."""
    return with_quad2(finish=lambda x: x / (x.norm(dim=-1, keepdim=True).detach() + 1e-6))


@entry("prizma.model.gradients")
def token_zero_is_padding() -> Operations:
    """Token 0 is taken for padding, and its embedding gets no gradient from the input side."""
    return mutate(with_attribute(PrizmaLM, "tok", "padding_idx", 0))


@entry("prizma.model.gradients")
def decay_projection_never_trains() -> Operations:
    """No gradient passes through the decay."""
    return after_call(
        MODEL, lambda model: [b.W_alpha.requires_grad_(False) for b in model.blocks if b.W_alpha]
    )


@entry("prizma.window.gradients")
def window_normaliser_gets_no_gradient() -> Operations:
    """The backward pass treats the softmax's denominator as a constant."""
    return with_attention_weights(
        lambda *given: (masked(*given) - masked(*given).logsumexp(-1, True).detach()).exp()
    )


@entry("prizma.additive-scan.gradients")
def additive_gate_gets_no_gradient() -> Operations:
    """The additive scan's backward pass leaves out the write gate."""
    return wrap(ADDITIVE_SCAN, lambda c: c.run(beta=c.beta.detach()))


@entry("prizma.decoupled-scan.gradients")
def erase_gradient_goes_to_write_gate() -> Operations:
    """The backward pass is the delta scan's, so the write gate gets both gates' gradients."""
    return wrap(
        DECOUPLED_SCAN,
        lambda c: c.run(beta_erase=c.beta_erase.detach() + (c.beta - c.beta.detach())),
    )


@entry("prizma.surprise-scan.gradients")
def surprise_gets_no_gradient() -> Operations:
    """The backward pass treats the surprise as a constant."""
    return with_signal("norm", lambda error: error.detach().norm(dim=-1))


@entry("prizma.surprise-scan.gradients")
def surprise_gradient_nan_at_zero_error() -> Operations:
    """Surprise is a bare square root, whose gradient is NaN where the prediction is exact."""
    return with_signal("norm", lambda error: error.square().sum(-1).sqrt())


@entry("prizma.surprise-scan.constant-gradients")
def constant_surprise_missing_in_backward() -> Operations:
    """In the constant mode, the backward pass leaves the gain out of the write gate's gradient."""

    def scan(c: Call) -> Scanned:
        gain = 1 + math.tanh(1) if c.mode == "constant" else 1
        return c.run(beta=with_gradient(c.beta, lambda gradient: gradient / gain))

    return wrap(SURPRISE_SCAN, scan)


@entry("prizma.product-scan.gradients")
def product_extra_keys_get_no_gradient() -> Operations:
    """Only the first sub-step's key gets a gradient."""
    return wrap(
        PRODUCT_SCAN,
        lambda c: c.run(k=torch.cat([c.k[:, :, :, :1], c.k[:, :, :, 1:].detach()], dim=3)),
    )


@entry("prizma.model.gradients")
def uniform_gate_gradient_averaged_over_rows() -> Operations:
    """With a uniform write gate, the gradient of `beta_logit` is the rows' mean, not their sum."""

    def write_gate(block: PrizmaBlock, x: Tensor) -> Tensor:
        beta = PrizmaBlock.write_gate(block, x)
        uniform = block.config.precision_gate == "uniform"
        return with_gradient(beta, lambda gradient: gradient / len(x)) if uniform else beta

    return mutate(PrizmaBlock, write_gate=write_gate)
