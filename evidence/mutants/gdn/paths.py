"""Faults on one path of a dispatcher: for one token, a few tokens or one shape."""

from evidence.catalog import Operations, entry
from evidence.mutants.tools import wrap_when
from seqconform.spec.gdn.operations import SCAN


@entry("gdn.scan.large-beta")
def step_clamps_beta() -> Operations:
    """A one-token call clamps beta to 1."""
    return wrap_when(SCAN, lambda c: c.length == 1, lambda c: c.run(beta=c.beta.clamp(max=1)))


@entry("gdn.scan.initial-state", "gdn.scan.split")
def short_continuation_starts_from_zero() -> Operations:
    """The path for 2 to 8 tokens, which checks drafted tokens, ignores the given state."""
    return wrap_when(SCAN, lambda c: 2 <= c.length <= 8, lambda c: c.run(state=0 * c.state))


@entry("gdn.scan.rows")
def grouped_step_reads_first_rows_decay() -> Operations:
    """With grouped heads, a one-token call gives every row the first row's decay."""
    return wrap_when(
        SCAN,
        lambda c: c.length == 1 and c.v.shape[2] > c.k.shape[2],
        lambda c: c.run(log_decay=c.log_decay[:1].expand_as(c.beta)),
    )


@entry("gdn.scan.output")
def gate_layout_guessed_from_shape() -> Operations:
    """Where T equals G, from 4 up, beta is taken to have its heads before its tokens."""
    return wrap_when(SCAN, lambda c: c.length == c.v.shape[2] >= 4, lambda c: c.run(beta=c.beta.mT))
