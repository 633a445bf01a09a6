"""The next-token loss, in which a pad is neither predicted nor a predictor."""

import warnings

from torch import Tensor
from torch.nn import functional as F

IGNORED = -100


def targets_of(labels: Tensor | None, shift_labels: Tensor | None, mask: Tensor) -> Tensor:
    """[B,T]: what each column's logits should predict. `shift_labels` is already laid out so."""
    given = labels if shift_labels is None else shift_labels
    assert given is not None
    if given.shape != mask.shape:
        raise ValueError(f"labels must have shape {list(mask.shape)}, not {list(given.shape)}")
    given, begun = given.to(mask.device), mask.cumsum(1) > 0
    if shift_labels is not None:
        return given.masked_fill(~begun, IGNORED)
    following = given[:, 1:].masked_fill(~(begun[:, :-1] & mask[:, 1:]), IGNORED)
    return F.pad(following, (0, 1), value=IGNORED)


def warn_of_miscount(counted: Tensor, targets: Tensor) -> None:
    """Trainer divides by the labels that it has `counted`, over batches that we do not see."""
    if (counted != IGNORED).sum() != (targets != IGNORED).sum():
        warnings.warn(
            "The loss leaves out labels at pads, and at a row's first token after left pads, but "
            "Trainer counts them when it averages, so the loss is too small by their share. "
            "Set those labels to -100.",
            stacklevel=2,
        )
