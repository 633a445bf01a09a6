"""Names the common mistake behind a failure, or TF32. A hint is given only on evidence for it.

That a check passes under some other assumption is none: the assumption may only have widened the
limit.
"""

import functools
import itertools
import operator
import statistics
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from seqconform.conformance.adapters.adapter import Adapter
from seqconform.conformance.checks.check import Case, Check
from seqconform.conformance.checks.convention import Convention, transposed_states
from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.core.errors import Inexact
from seqconform.conformance.core.results import Dtype
from seqconform.conformance.numerics.comparator import rms
from seqconform.conformance.numerics.precision import is_float_array
from seqconform.conformance.search.case import Failure, run_case
from seqconform.conformance.search.search import Findings, search
from seqconform.conformance.worker.wire import leaves, map_leaves
from seqconform.spec.departure import Departure, replaced
from seqconform.spec.tensor import Array

_TELLING_VALUES = 64  # so many wrong values do not match a departure by chance
_LEFT_OVER = 1 / 4  # of the error, the most that a departure may leave unexplained
_WIDESPREAD = 1 / 8  # of a result's values
_TF32_SIZED = 1 / 200  # of TF32's limit. Its own errors are near 1/25, and float32's near 1/50,000
_SHRINKING = (0.9987, 0.9971, 0.9953)  # each moves an input by a few of TF32's steps
_STEADY = 0.1  # an error that they move by less than such a share of itself is not rounding


class Hints:
    def __init__(self, adapter: Adapter, check: Check, failure: Failure) -> None:
        self._adapter, self._check, self._failure = adapter, check, failure
        self._clause = adapter.specs.clauses[check.clause]
        declared = adapter.implementation.readings
        known = adapter.specs.of(check.clause).departures
        self._departures = [each for each in known if each.reading not in declared]

    def _passing_trial(self, check: Check, case: Case, **how: Any) -> Trial | None:
        trial, outcome = run_case(self._adapter, check, case, **how)
        return trial if outcome is None else None

    def _passing_search(
        self, check: Check, dtype: Dtype | None = None, hasty: bool = False
    ) -> Findings | None:
        """The case alone would mislead: once it has shrunk, many faults give the same numbers."""
        findings = search(self._adapter, check, 0, dtype, hasty=hasty)
        return findings if findings.failure is None and not findings.missing else None

    def common_mistake(self, reported: Case) -> str:
        """`reported` is the case that the report shows, which may be longer than the failure's."""
        if not (self._clause.needs_weights and self._check.uses_equations):  # it is held to itself
            return ""
        return self._matching_departure(reported) or self._matching_convention(reported)

    def _matching_departure(self, reported: Case) -> str:
        """The known departure from the equations under which the error goes away, if any."""
        check, case, cause = self._check, self._failure.case, self._failure.cause
        if not isinstance(cause, Inexact) or not self._departures:
            return ""
        what = cause.difference.what
        error = run_case(self._adapter, check, case, hasty=True)[0].errors.get(what, 0.0)
        matching, telling = [], False
        for each in (each for each in self._departures if each.replacements):
            with replaced(each.replacements):
                trial = self._passing_trial(check, case, hasty=True)
                explains = trial and trial.errors.get(what, error) < _LEFT_OVER * error
                if explains and (trial := self._passing_trial(check, reported, hasty=True)):
                    matching.append(each)
                    telling = trial.decisive and cause.difference.wrong_values >= _TELLING_VALUES
        if len(matching) == 1 and telling:
            return _named(matching[0])
        for each in matching:
            with replaced(each.replacements):
                if self._passing_search(replace(check, always=tuple), hasty=True):
                    return _named(each)
        return ""

    def _conventions(self) -> Iterator[Convention]:
        """Each by itself, and then together: a library's kernel often has several."""
        operation = self._adapter.specs.operations[self._clause.operations[0]]
        arguments = {value.name for value in operation.inputs}
        single = transposed_states(operation) + [
            Convention(each.says, each.expects)
            for each in self._departures
            if each.expects and each.expects.keys() <= arguments
        ]
        for count in (1, 2):
            for chosen in itertools.combinations(single, count):
                yield functools.reduce(operator.add, chosen)

    def _matching_convention(self, reported: Case) -> str:
        """The way of passing arguments under which the code follows the equations, if any.

        Such code may give NaNs or raise as it is called now, so there need be no numbers to match.
        """
        cause = self._failure.cause
        readings = [each for each in self._departures if each.reading]
        for reading, convention in itertools.product([None, *readings], self._conventions()):
            check = _called_by(convention, replace(self._check, always=tuple))
            with replaced(reading.replacements if reading else {}):
                trial = self._passing_trial(check, {"case": reported})
                # Code that is only held to itself may agree with itself under any convention.
                judged = trial.held_to_equations if trial else set()
                mended = cause.difference.what in judged if isinstance(cause, Inexact) else judged
                if mended and self._passing_search(check):
                    also = f". Also, {_named(reading)}" if reading else ""
                    return f"its results are right if called another way: {convention.says}{also}"
        return ""

    def tf32_would_explain(self) -> bool:
        plan, cause = self._adapter.plan, self._failure.cause
        if plan.dtype != "float32" or self._check.float32_only or not isinstance(cause, Inexact):
            return False
        # Rounding spoils a result all over, and a fault of logic often only in one place.
        if cause.difference.wrong_values < _WIDESPREAD * cause.difference.total_values:
            return False
        trial = self._passing_trial(self._check, self._failure.case, dtype="tf32")
        findings = trial and trial.decisive and self._passing_search(self._check, "tf32")
        if not findings or plan.device != "cpu":
            return bool(findings)
        # A CPU has TF32 only by emulation, so the errors must bear its marks: they are in most
        # cases, and not only in the hardest, and they fall anew when the inputs move a little.
        return statistics.median(findings.used) > _TF32_SIZED and self._errs_at_random()

    def _errs_at_random(self) -> bool:
        case, before = self._failure.case, self._residual(1.0)
        if before is None or not any(map(is_float_array, leaves(case))):
            return False
        for after in map(self._residual, _SHRINKING):
            if after is None:  # it passes now, which a steady error does only at the very limit
                if self._failure.excess > 1 + _STEADY:
                    return True
            elif after.shape == before.shape and rms(after - before) > _STEADY * rms(before):
                return True
        return False

    def _residual(self, factor: float) -> Array | None:
        """Of the failing case, with each of its float arrays multiplied by `factor`."""
        case = map_leaves(lambda x: x * factor if is_float_array(x) else x, self._failure.case)
        return run_case(self._adapter, self._check, case)[0].residual


def _called_by(convention: Convention, check: Check) -> Check:
    def holds(trial: Trial, case: Case) -> None:
        trial.convention = convention
        check.run(trial, case)

    return replace(check.wrapped(holds), shrink=None)


def _named(departure: Departure) -> str:
    if departure.reading is None:
        return f"the numbers match a common mistake: {departure.says}"
    declaration = f'READINGS = {{"{departure.reading}": "{departure.choice}"}}'
    return (
        f"the numbers match another reading of the document. {departure.says} "
        f"If that is meant, declare {declaration}"
    )
