"""Faults in reading inputs or incoming gradients that are not contiguous."""

from torch import Tensor
from torch.nn import functional as F

from evidence.catalog import Operations, entry
from evidence.mutants.tools import Call, mutate, with_gradient, wrap
from seqconform.impls.reference.prisme.backbone import Backbone
from seqconform.spec.prisme.operations import BANK, READOUT


@entry("prisme.model.gradient", slow=True)
def head_backward_ignores_a_transposed_gradient() -> Operations:
    """The head's backward pass reads a dense gradient in storage order, whatever its strides."""

    def in_storage_order(gradient: Tensor) -> Tensor:
        strides = gradient.stride()
        stored = gradient.permute(sorted(range(len(strides)), key=lambda axis: -strides[axis]))
        return stored.view(gradient.shape) if stored.is_contiguous() else gradient

    def head(self: Backbone, h: Tensor) -> Tensor:
        return with_gradient(Backbone.head(self, h), in_storage_order)

    return mutate(Backbone, head=head)


@entry("prisme.readout.gradient")
def readout_backward_assumes_batch_major() -> Operations:
    """A time-major incoming gradient, as a transposed loss sends, is read as if batch-major."""

    def as_batch_major(gradient: Tensor) -> Tensor:
        stored = gradient.transpose(0, 1)
        return stored.view(gradient.shape) if stored.is_contiguous() else gradient

    return wrap(READOUT, lambda c: with_gradient(c.run(), as_batch_major))


@entry("prisme.bank.gradient")
def broadcast_slot_gradient_counted_once() -> Operations:
    """A gradient that is expanded over the slots is summed as stored: once, and not 16 times."""

    def as_stored(gradient: Tensor) -> Tensor:
        if gradient.stride(-2):
            return gradient
        return F.pad(gradient[..., :1, :], (0, 0, 0, gradient.shape[-2] - 1))

    def project(c: Call) -> tuple[Tensor, ...]:
        *others, slots = c.run()
        return *others, with_gradient(slots, as_stored)

    return wrap(BANK, project)
