"""Runs one case of a check, and says how it ended."""

import contextlib
import math
import traceback
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from seqconform.conformance.adapters import readings
from seqconform.conformance.adapters.adapter import Adapter
from seqconform.conformance.checks.caller import Scored, SentCall
from seqconform.conformance.checks.check import Case, Check
from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.core.errors import (
    UNUSABLE,
    Broke,
    Inexact,
    NotFinite,
    NotOffered,
    OutOfRange,
    Violation,
    exception_in,
)
from seqconform.conformance.core.results import Dtype, Margin
from seqconform.conformance.numerics import precision
from seqconform.spec.clause import DOCUMENTS_OWN
from seqconform.spec.departure import replaced
from seqconform.spec.tensor import Weights


@dataclass(frozen=True)
class Failure:
    case: Case
    cause: Violation | Broke
    output: str
    model: tuple[Mapping[str, Any], Weights] | None = None  # the last that the case built
    margin: Margin | None = None  # if a limit decided it
    sent_calls: Sequence[SentCall] = ()
    scored: Scored | None = None

    @property
    def excess(self) -> float:
        """Its error, in limits."""
        return self.margin.used if self.margin else math.inf

    @property
    def kind(self) -> type[Exception]:
        return Violation if isinstance(self.cause, Violation) else type(self.cause)

    @property
    def unusable(self) -> bool:
        return isinstance(self.cause, UNUSABLE)

    @property
    def manner(self) -> tuple[type[Exception], str]:
        """How it failed, without the particulars."""
        return type(self.cause), exception_in(str(self.cause))


Ran: TypeAlias = tuple[Trial, Failure | NotOffered | OutOfRange | None]


def run_case(
    adapter: Adapter, check: Check, case: Case, dtype: Dtype | None = None, **manner: bool
) -> Ran:
    """Under the adapter's readings. The document's own clauses allow undeclared ones too.

    `dtype` is the precision to judge at, if not the run's own. `manner` is passed to the `Trial`.
    """
    clause, declared = adapter.specs.clauses[check.clause], adapter.implementation.readings
    open_point = clause.basis in DOCUMENTS_OWN and clause.reading not in declared and clause.reading

    def run() -> Ran:
        return _run(Trial(adapter, clause, large="rung" in case, **manner), check, case)

    with judging(adapter, clause.id, dtype):
        ran = run()
        if open_point and isinstance(ran[1], Failure) and isinstance(ran[1].cause, Inexact):
            for choice in readings.choices_of(adapter.specs.of(open_point), open_point):
                with replaced(choice.replacements):
                    if (again := run())[1] is None:
                        return again
    return ran


def at_precision(
    adapter: Adapter, clause: str, dtype: Dtype | None = None
) -> contextlib.AbstractContextManager[None]:
    operations = map(adapter.specs.operations.__getitem__, adapter.specs.clauses[clause].operations)
    return precision.declared(dtype or adapter.plan.dtype, operations)


@contextlib.contextmanager
def judging(adapter: Adapter, clause: str, dtype: Dtype | None = None) -> Iterator[None]:
    """Within this, the equations run as they do for the adapter on that clause."""
    readings_taken = replaced(*(each.replacements for each in adapter.departures))
    # The comparator reports NaNs, so NumPy's warnings would be noise.
    with readings_taken, at_precision(adapter, clause, dtype), np.errstate(all="ignore"):
        yield


def _run(trial: Trial, check: Check, case: Case) -> Ran:
    cause: Violation | Broke
    try:
        rung = case.get("rung", {})  # a whole model's small operations gain nothing from threads
        trial.adapter.release(rung.get("repeated") or bool(rung and not trial.operation.methods))
        case = precision.stored(case)
        check.run(trial, case)
        return trial, None
    except (NotOffered, OutOfRange) as unjudged:
        return trial, unjudged
    except (Violation, Broke) as error:
        cause = error
        if type(error) is Violation and trial.gave_nan:  # a NaN fails any requirement
            cause = NotFinite(f"{error} (its results hold a NaN or an infinity)", error.difference)
    except Exception as error:  # e.g. an index out of range in what the implementation returned
        cause = Broke(f"the check could not use the results: {error!r}", traceback.format_exc())
    output = trial.adapter.take_output() + getattr(cause, "traceback", "")
    margin = trial.margins[-1] if isinstance(cause, Inexact) else None
    return trial, Failure(case, cause, output, trial.built, margin, trial.sent_calls, trial.scored)
