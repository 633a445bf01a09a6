"""The grader's view of an adapter: requests go in, answers or classified failures come out."""

from collections import defaultdict
from typing import Any

import numpy as np

from conformance.harness import readings, supports
from conformance.harness.in_process import InProcess
from conformance.harness.outcomes import (
    Broke,
    CannotGrade,
    Declined,
    OutOfMemory,
    Overran,
    Raised,
    Violation,
    suggestion,
)
from conformance.harness.plan import Plan
from conformance.harness.process import WorkerProcess
from conformance.harness.unknown import is_foreign, why_unknown
from conformance.harness.worker.wire import leaves
from conformance.report.model import Implementation
from spec.architecture import all_operations

BUILT_IN = {"reference": "impls.reference", "compiled": "impls.compiled"}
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
        self._overrun_sizes: dict[str, list[int]] = defaultdict(list)
        try:
            described = self._start()
        except (Broke, Declined, Violation) as error:
            self.close()
            details = getattr(error, "traceback", "") or self.take_output()
            lines = details.strip().splitlines()[-7:]
            raise CannotGrade("\n".join([f"cannot load {plan.target}: {error}", *lines])) from None
        if plan.specs or plan.clauses:
            described = _without_foreign_specs(described)
        self.implementation = Implementation(name=plan.target, **described)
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
        """Have the worker's `Host` run `action`. Messages start with `subject`."""
        size = sum(leaf.size for leaf in leaves(arguments) if isinstance(leaf, np.ndarray))
        overruns = self._overrun_sizes[subject]
        # Inputs smaller than any that overran still get their turn, a few times.
        if overruns and (size >= min(overruns) or len(overruns) >= _OVERRUNS_PER_FUNCTION):
            raise Overran(f"{subject} was not called: it ran out of time or memory earlier")
        if not self.alive:
            self.restarts += 1
            self._start()
        try:
            timeout = self.plan.timeout * (_STRETCHED_TIMEOUTS if self.stretching else 1)
            return self._exchange(subject, action, arguments, timeout)
        except Overran as overran:
            if self.stretching and isinstance(overran, OutOfMemory):
                raise Declined(f"{overran}; SUPPORTS can rule such sizes out") from None
            overruns.append(size)
            raise

    def release(self) -> None:
        """Let the worker forget the objects and output of the last case."""
        if self.alive:
            self._exchange("the adapter", "release", {}, self.plan.timeout)
        self.take_output()

    def take_output(self) -> str:
        return self._connection.take_output()

    def close(self) -> None:
        self._connection.close()

    def _start(self) -> dict[str, Any]:
        self._connection = self._host(self.plan)
        target = self.plan.target
        arguments = {
            "target": BUILT_IN.get(target, target),
            # The user's folder may have a package called `spec` or `impls` of its own.
            "directory": None if _is_ours(target) else self.plan.directory,
            "dtype": self.plan.dtype,
            "device": self.plan.device,
        }
        return self._exchange("", "load", arguments, max(self.plan.timeout, _IMPORT_SECONDS))

    def _exchange(self, subject: str, action: str, arguments: Any, timeout: float) -> Any:
        try:
            reply = self._connection.exchange({"action": action, "arguments": arguments}, timeout)
        except Broke as error:
            raise type(error)(f"{subject or 'it'} {error}") from None
        if "declined" in reply:
            raise Declined(reply["declined"])
        if "malformed" in reply:
            raise Violation(f"{subject}: {reply['malformed']}" if subject else reply["malformed"])
        if reply.get("raised", "").startswith(("MemoryError", "OutOfMemoryError")):
            raise OutOfMemory(f"{subject or 'it'} raised {reply['raised']}", reply["traceback"])
        if reply.get("raised", "").startswith("NotImplementedError"):
            message = f"{subject or 'it'} raised {reply['raised']} ({_NO_DECLINE})"
            raise Raised(message, reply["traceback"])
        if "raised" in reply:
            raise Raised(f"{subject or 'it'} raised {reply['raised']}", reply["traceback"])
        return reply["answer"]


def _without_foreign_specs(described: dict[str, Any]) -> dict[str, Any]:
    """A run that names what it grades does not need the adapter's other specs to be there."""
    operations = [name for name in described["operations"] if not is_foreign(name)]
    tables = {
        table: {name: each for name, each in described[table].items() if not is_foreign(name)}
        for table in ("supports", "readings")
    }
    return described | tables | {"operations": operations} if operations else described


def _is_ours(target: str) -> bool:
    return target in BUILT_IN or target.startswith(
        ("impls.third_party.", "impls.mutants", "impls.variants")
    )
