"""A scan with its equation and its cases, whatever its layout and whatever it fuses."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from seqconform import Inputs, Ladder, Operation, Part, Trial, also_as
from seqconform.conformance.gdn import ladders
from seqconform.conformance.gdn.part_cases import packed_cases, scan_cases
from seqconform.conformance.gdn.pool_cases import pooled_cases
from seqconform.spec.gdn import equations
from seqconform.spec.gdn.operations import Traits, traits_of
from seqconform.spec.gdn.rearranged import CHUNKED, CHUNKED_BY_CHANNEL, quick_scan


def _served(traits: Traits, scan: equations.Scan) -> equations.Scan:
    """A form of the plain scan, with the arguments that these traits give it."""
    wrappers = (
        (equations.packed, traits.packed),
        (equations.pooled, traits.pooled),
        (equations.with_gates, traits.gates),
        (equations.with_norm, traits.norm),
    )
    for wrapper, wanted in wrappers:
        scan = wrapper(scan) if wanted else scan
    return scan


class Scan:
    def __init__(self, operation: Operation) -> None:
        self.prefix, self.traits = operation.name.replace("_", "-"), traits_of(operation)
        others = CHUNKED_BY_CHANNEL if self.traits.by_channel else CHUNKED
        forms = (_served(self.traits, form) for form in (equations.scan, *others))
        quick = None if self.traits.by_channel else _served(self.traits, quick_scan)
        self.part = Part(operation, also_as(*forms, quick=quick))
        self.rows = "N" if self.traits.packed else "B"

    def cases(self, **options: Any) -> Any:
        """The options are those of its layout's cases. A batch ignores those of a pack."""
        if not self.traits.pooled:
            options = {n: x for n, x in options.items() if n not in ("orders", "spare")}
        if not self.traits.packed:
            options.pop("layouts", None)
            return scan_cases(traits=self.traits, **options)
        return (pooled_cases if self.traits.pooled else packed_cases)(traits=self.traits, **options)

    def ladder(self, cases: Sequence[ladders.Sizes], deep: Sequence[ladders.Sizes] = ()) -> Ladder:
        return ladders.ladder(self.rows, cases, deep)

    def always(self, cases: Sequence[ladders.Sizes], **beside: Any) -> Callable[[], Any]:
        """For a check's `always`: these size cases, each with the picks `beside`."""
        return self.ladder([beside | case for case in cases]).over(self.cases())

    def require_rule(self, trial: Trial, inputs: Inputs) -> None:
        if not self.traits.pooled:
            return self.part.require_equation(trial, inputs)
        (out, pool), oracle = self.part.call(trial, inputs), self.part.oracle(inputs)
        # These are the given slots, unless a common mistake is being tried out.
        slots = equations.slots_taken(inputs["slots"], len(pool))
        live = (np.minimum(slots, inputs["slots"]) >= 0).repeat(np.diff(inputs["offsets"]))
        if not live.all():  # the reads of padding may hold anything
            out = np.where(live[:, None, None], out, 0)
            oracle = oracle.map(lambda both: (np.where(live[:, None, None], both[0], 0), both[1]))
        self.part.require_results(trial, (out, pool), oracle)
        # The other slots may be much larger, and must not widen the limit for these.
        taken = np.isin(np.arange(len(pool)), slots)[:, None, None, None]
        in_use = oracle[1].map(lambda whole: np.where(taken, whole, 0))
        trial.close("in the sequences' slots, pool", np.where(taken, pool, 0), in_use, "P G K V")
        idle, given = np.where(taken, 0, pool), np.where(taken, 0, inputs["pool"])
        trial.same("in the slots of no sequence, pool", idle, given, "P G K V")
