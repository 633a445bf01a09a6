"""The grader's view of an adapter: requests go in, answers or classified failures come out."""

from collections import defaultdict
from typing import Any

import numpy as np

from seqconform.conformance.adapters import protocol, readings, supports
from seqconform.conformance.adapters.in_process import InProcess
from seqconform.conformance.adapters.process import WorkerProcess
from seqconform.conformance.core.errors import (
    Broke,
    CannotGrade,
    Declined,
    Misfit,
    OutOfMemory,
    Overran,
    Raised,
    Stalled,
    Violation,
    suggestion,
)
from seqconform.conformance.core.plan import Plan
from seqconform.conformance.core.results import Implementation
from seqconform.conformance.core.unknown import is_foreign, why_unknown
from seqconform.conformance.worker.wire import Garbled, leaves
from seqconform.spec.architecture import all_operations

_IMPORT_SECONDS = 60.0  # importing torch must not trip a short --timeout
_OVERRUNS_PER_FUNCTION = 3
_STRETCHED_TIMEOUTS = 5  # right code that is quadratic in T takes minutes over 8,200 tokens
_NO_DECLINE = "it came from a library, so it is no decline; to decline, raise it in the adapter"


class Adapter:
    """A loaded adapter. After a crash, the next request starts a new worker."""

    def __init__(self, plan: Plan, host: type[WorkerProcess | InProcess] = WorkerProcess) -> None:
        self.plan = plan
        self.restarts = 0
        # Set for a case that is large on purpose. Right code may be slow on it, or lack the memory.
        self.stretching = False
        self._host = host
        self._stalls: dict[str, str] = {}
        self._overrun_sizes: dict[str, list[int]] = defaultdict(list)
        try:
            described = self._start().model_dump()
        except (Broke, Declined, Violation) as error:
            self.close()
            details = getattr(error, "traceback", "") or self.take_output()
            lines = details.strip().splitlines()[-7:]
            raise CannotGrade("\n".join([f"cannot load {plan.target}: {error}", *lines])) from None
        if plan.specs or plan.clauses:
            described = _without_foreign_specs(described)
        self.features: list[protocol.Feature] = described.pop("features")
        gradients = "gradients" in self.features
        self.implementation = Implementation(name=plan.target, gradients=gradients, **described)
        known = all_operations()
        if unknown := [name for name in self.implementation.operations if name not in known]:
            self.close()
            named = ", ".join(f"{name!r}{suggestion(name, known)}" for name in unknown)
            why = "".join(dict.fromkeys(map(why_unknown, unknown)))
            raise CannotGrade(f"{plan.target} names an unknown operation: {named}{why}")
        try:
            self.supports = supports.parse(
                self.implementation.supports, self.implementation.operations
            )
            self.ties = supports.parse_ties(self.implementation.supports)
            self.departures = readings.parse(self.implementation.readings)
        except ValueError as error:
            self.close()
            raise CannotGrade(f"cannot load {plan.target}: {error}") from None

    @property
    def alive(self) -> bool:
        return self._connection.alive

    def ask(self, subject: str, action: str, **arguments: Any) -> Any:
        """The reply to a request of `protocol`. Messages start with `subject`."""
        size = sum(leaf.size for leaf in leaves(arguments) if isinstance(leaf, np.ndarray))
        overruns = self._overrun_sizes[subject]
        # Inputs smaller than any that overran still get their turn, a few times.
        if overruns and (size >= min(overruns) or len(overruns) >= _OVERRUNS_PER_FUNCTION):
            spared = f"{subject} was not called: it ran out of time or memory earlier"
            raise Overran(self._stalls.get(subject, spared))
        if not self.alive:
            self.restarts += 1
            self._start()
        try:
            timeout = self.plan.timeout * (_STRETCHED_TIMEOUTS if self.stretching else 1)
            return self._exchange(subject, action, arguments, timeout)
        except Overran as overran:
            if self.stretching and isinstance(overran, OutOfMemory):
                raise Declined(f"{overran}; SUPPORTS can rule such sizes out") from None
            if isinstance(overran, Stalled):
                self._stalls[subject] = str(overran)
            overruns.append(size)
            raise

    def release(self) -> None:
        """Let the worker forget the objects and output of the last case."""
        if self.alive:
            subject = "at the `keep` between cases, it" if self.plan.command else "the adapter"
            self._exchange(subject, "keep", {"handles": []}, self.plan.timeout)
        self.take_output()

    def take_output(self) -> str:
        return self._connection.take_output()

    def close(self) -> None:
        self._connection.close()

    def _start(self) -> protocol.Loaded:
        self._connection = self._host(self.plan)
        fields = {"dtype": self.plan.dtype, "device": self.plan.device}
        return self._exchange("", "load", fields, max(self.plan.timeout, _IMPORT_SECONDS))

    def _exchange(self, subject: str, action: str, fields: Any, timeout: float) -> Any:
        who = subject or "it"
        try:
            message = self._connection.exchange({"action": action, **fields}, timeout)
            reply = protocol.parse_reply(action, message)
        except Broke as error:
            raise type(error)(f"{who} {error}") from None
        except Garbled as error:
            raise Broke(f"{who} {error}") from None
        if isinstance(reply, protocol.Declined):
            raise Declined(reply.declined)
        if isinstance(reply, protocol.Malformed):
            raise Misfit(f"{subject}: {reply.malformed}" if subject else reply.malformed)
        if not isinstance(reply, protocol.Raised):
            return reply
        if reply.raised.startswith(("MemoryError", "OutOfMemoryError")):
            raise OutOfMemory(f"{who} raised {reply.raised}", reply.traceback)
        note = f" ({_NO_DECLINE})" * reply.raised.startswith("NotImplementedError")
        raise Raised(f"{who} raised {reply.raised}{note}", reply.traceback)


def _without_foreign_specs(described: dict[str, Any]) -> dict[str, Any]:
    """A run that names what it grades does not need the adapter's other specs to be there."""
    operations = [name for name in described["operations"] if not is_foreign(name)]
    tables = {
        table: {name: each for name, each in described[table].items() if not is_foreign(name)}
        for table in ("supports", "readings")
    }
    return described | tables | {"operations": operations} if operations else described
