"""The manners of calling under which right code gives the results of a plain call."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.core.errors import Declined, Misfit, Raised


class Manner(NamedTuple):
    says: str  # for a failure's message
    refusable: bool = True  # whether a clear error is a right answer too


REFILLED = "refilled"  # any program can be asked for it, as `reuse_buffers`
# By the protocol's names. A tensor that is made in inference mode cannot be written outside it, so
# that comes last, when whatever the code keeps for these shapes is there.
MANNERS = {
    REFILLED: Manner("with its arguments in the arrays of earlier calls", refusable=False),
    "overwritten": Manner("with each call's arrays overwritten afterwards", refusable=False),
    "watched": Manner("with torch's global settings watched", refusable=False),
    "handed on": Manner("with the last call's results refilled as arguments", refusable=False),
    "shared": Manner("with one tensor passed for two arguments"),
    "expanded": Manner("with an argument of stride 0"),
    "sliced": Manner("with arguments sliced from wider ones"),
    "offset storage": Manner("with arguments one element into their storage"),
    "int32": Manner("with int32 in place of int64"),
    "float64 default": Manner("with float64 as torch's default dtype"),
    "more threads": Manner("with two more threads for torch"),
    "another thread": Manner("called from another thread"),
    "two threads": Manner("while another thread makes other calls", refusable=False),
    "inference mode": Manner("under torch.inference_mode", refusable=False),
}
# The allocations of a call at which memory runs out, one after another.
FAILING_ALLOCATIONS = tuple(round(2.5**power) for power in range(10))


@contextlib.contextmanager
def in_manner(trial: Trial, manner: str) -> Iterator[None]:
    """Make the calls within so. A refusal that the manner allows ends the block quietly."""
    says, refusable = MANNERS[manner]
    try:
        with trial.calling(reuse_buffers=True) if manner == REFILLED else trial.calling(manner):
            yield
    except Declined:
        pass
    except Raised as error:
        if not refusable:
            raise Raised(f"{says}, {error}", error.traceback) from None
    except Misfit:
        if manner != "float64 default":  # there a float64 result is no surprise
            raise


@contextlib.contextmanager
def unjudged(trial: Trial) -> Iterator[None]:
    """For calls that are only made for what they leave behind. They may fail, or give NaNs."""
    gave_nan = trial.gave_nan
    with contextlib.suppress(Declined, Misfit, Raised):
        yield
    trial.gave_nan = gave_nan
