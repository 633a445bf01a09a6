"""Faults in a kernel that the additive, decoupled, surprise and DeltaProduct scans all share."""

from collections.abc import Callable

from evidence.catalog import Operations, entry
from evidence.mutants.prizma import chunks, purity, scan
from evidence.mutants.tools import Call, Scanned, buffers, wrap
from seqconform.spec.prizma.operations import (
    ADDITIVE_SCAN,
    DECOUPLED_SCAN,
    PRODUCT_SCAN,
    SURPRISE_SCAN,
)

_RULES = ("additive", "decoupled", "surprise", "product")


def _in_each(clause: str) -> list[str]:
    return [f"prizma.{rule}-scan.{clause}" for rule in _RULES]


def _every_rule(fault: Callable[[Call], Scanned]) -> Operations:
    scans = (ADDITIVE_SCAN, DECOUPLED_SCAN, SURPRISE_SCAN, PRODUCT_SCAN)
    return {name: call for each in scans for name, call in wrap(each, fault).items()}


@entry(*_in_each("read-before-write"))
def other_rules_read_after_write() -> Operations:
    """Each token reads the memory after its own write."""
    return _every_rule(scan.late_read)


@entry(*_in_each("causal"))
def other_rules_read_updated_state() -> Operations:
    """Each chunk of 16 tokens reads the memory that its own writes have already reached."""
    return _every_rule(lambda c: c.in_chunks(16, chunks.read_from_the_end))


@entry(*_in_each("rows"))
def other_rules_share_first_decay() -> Operations:
    """Every head decays as the first one does."""
    return _every_rule(lambda c: c.run(alpha=c.alpha[:, :1].expand_as(c.alpha)))


@entry(*_in_each("split"))
def other_rules_ignore_initial_state() -> Operations:
    """Calls of more than one token start from an empty memory."""
    return _every_rule(lambda c: c.run(state=c.state * (c.length == 1)))


@entry(*_in_each("final-state"))
def other_rules_final_state_in_float16() -> Operations:
    """Only the returned state is rounded to float16."""
    return _every_rule(chunks.narrow_state)


@entry(*_in_each("inputs-unchanged"))
def other_rules_overwrite_state() -> Operations:
    """The caller's state is updated in place."""
    return _every_rule(purity.in_place)


@entry(*_in_each("independent-calls"))
def other_rules_reuse_state_buffer() -> Operations:
    """The state is returned in a buffer that the next call of that shape overwrites."""
    in_buffer = buffers()

    def reusing(c: Call) -> Scanned:
        out, state = c.run()
        return out, in_buffer(state)

    return _every_rule(reusing)


@entry(*_in_each("views"))
def other_rules_ignore_strides() -> Operations:
    """Values are read in storage order, as by a kernel that assumes contiguous inputs."""
    return _every_rule(scan.values_in_storage_order)
