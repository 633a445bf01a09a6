"""Kimi Delta Attention's whole contract. Its equations are `gdn`'s, with a wider log_decay."""

import numpy as np

from seqconform import Array, Departure, Section, Spec, presuming
from seqconform.spec.gdn.departures import of_the_rule, scale_reading
from seqconform.spec.gdn.equations import faded
from seqconform.spec.gdn.served_clauses import PRESUMED, scan_clauses
from seqconform.spec.kda.operations import OPERATIONS, PACKED_SCAN, SCAN
from seqconform.spec.kda.statements import STATEMENTS

SCALE = scale_reading("kda")
_rule = Section("kda", "The recurrence")


def _along_values(right: object, log_decay: Array, state: Array) -> Array:
    """Only a square state can be faded so."""
    square = state.shape[-2] == state.shape[-1]
    return np.expand_dims(np.exp(log_decay), -2 if square else -1) * state


ARCHITECTURE = Spec(
    name="kda",
    title="Kimi Delta Attention",
    operations=OPERATIONS,
    clauses=presuming(
        (*scan_clauses(SCAN, document=_rule), *scan_clauses(PACKED_SCAN)),
        PRESUMED,
    ),
    readings=(SCALE,),
    statements=STATEMENTS,
    departures=(
        *of_the_rule(SCALE),
        Departure("the decays fade the state's V axis, not its K axis", {faded: _along_values}),
        Departure(
            "all channels take the first one's decay",
            {faded: lambda right, log_decay, state: right(log_decay[..., :1], state)},
        ),
        Departure(
            "all channels take the mean of their log decays",
            {faded: lambda right, decays, state: right(decays.mean(-1, keepdims=True), state)},
        ),
    ),
)
