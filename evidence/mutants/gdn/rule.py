"""Faults in the rule itself and in its gates."""

import torch
from torch.nn import functional as F

from evidence.catalog import Operations, entry
from evidence.mutants.tools import Call, Scanned, rounded, wrap
from seqconform.spec.gdn.operations import SCAN


@entry("gdn.scan.output")
def wrong_last_token() -> Operations:
    """The last token of several is read before its write. The state is right."""

    def scan(c: Call) -> Scanned:
        if c.length == 1:
            return c.run()
        return c.run(beta=F.pad(c.beta[:, :-1], (0, 0, 0, 1)))[0], c.run()[1]

    return wrap(SCAN, scan)


@entry("gdn.scan.grouped-heads")
def value_heads_grouped_cyclically() -> Operations:
    """Value head g uses query and key head g % H."""

    def scan(c: Call) -> Scanned:
        heads = torch.arange(c.v.shape[2]) % c.k.shape[2]
        return c.run(q=c.q[:, :, heads], k=c.k[:, :, heads])

    return wrap(SCAN, scan)


@entry("gdn.scan.rows")
def rows_share_first_beta() -> Operations:
    """Beta is read without its batch stride, so every row writes at the first row's rate."""
    return wrap(SCAN, lambda c: c.run(beta=c.beta[:1].expand_as(c.beta)))


@entry("gdn.scan.output", "gdn.scan.final-state")
def keys_normalised_again() -> Operations:
    """Keys are brought to unit length, in every form alike."""
    return wrap(SCAN, lambda c: c.run(k=F.normalize(c.k.float(), dim=-1)))


@entry("gdn.scan.output")
def query_norm_epsilon_not_undone() -> Operations:
    """Queries are normalised with an epsilon and rescaled without it, so tiny ones shrink."""

    def scan(c: Call) -> Scanned:
        squared = c.q.detach().float().square().sum(-1, keepdim=True)
        return c.run(q=c.q * (squared / (squared + 1e-6)).sqrt())

    return wrap(SCAN, scan)


@entry("gdn.scan.output", "gdn.scan.final-state")
def ungated_call_skips_beta() -> Operations:
    """A call whose log decays are all 0 takes a path without gates, which also drops beta."""
    return wrap(SCAN, lambda c: c.run() if c.log_decay.any() else c.run(beta=0 * c.beta + 1))


@entry("gdn.scan.long-memory")
def faint_decay_taken_as_none() -> Operations:
    """The decay factor passes through float16, which rounds one above 0.99976 to 1."""

    def scan(c: Call) -> Scanned:
        faint = rounded(c.log_decay.exp()) == 1
        return c.run(log_decay=c.log_decay - c.log_decay.detach() * faint)

    return wrap(SCAN, scan)


@entry("gdn.scan.long-memory")
def faint_writes_skipped() -> Operations:
    """A token whose beta is below 0.0001 is taken for padding, and does not write."""
    return wrap(SCAN, lambda c: c.run(beta=c.beta - c.beta.detach() * (c.beta < 1e-4)))
