"""The grader's view of an adapter: requests go in, answers or classified failures come out."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from seqconform.conformance.adapters import declarations, machine, protocol, readings, supports
from seqconform.conformance.adapters.in_process import InProcess
from seqconform.conformance.adapters.process import WorkerProcess
from seqconform.conformance.adapters.shape_choice import ShapeChoice
from seqconform.conformance.checkpoints.user_model import UserModel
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
)
from seqconform.conformance.core.plan import LIBRARIES, Plan
from seqconform.conformance.core.specs import Specs
from seqconform.conformance.worker.wire import Garbled, leaves

_IMPORT_SECONDS = 60.0  # importing torch must not trip a short --timeout
_OVERRUNS_PER_FUNCTION = 3
_TIMEOUTS_IF_LARGE = 5  # right code that is quadratic in T takes minutes over 8,200 tokens
_TIMEOUTS_TO_COMPILE = 10
_NO_DECLINE = "it came from a library, so it is no decline; to decline, raise it in the adapter"


class Cancelled(BaseException):
    """Leaves a check, which would take an `Exception` for the adapter's."""


class Adapter:
    """A loaded adapter, with the run that it is graded in.

    After a crash, the next request starts a new worker.
    """

    def __init__(
        self,
        plan: Plan,
        host: Callable[[Plan], WorkerProcess | InProcess] = WorkerProcess,
        specs: Specs | None = None,
        user_model: UserModel | None = None,
    ) -> None:
        self.plan, self.specs, self.user_model = plan, specs or Specs(), user_model
        self.restarts = 0
        self.shapes: dict[str, ShapeChoice] = {}  # by operation, once they are chosen
        self._host, self._cancelled = host, False
        self._share = machine.cores() // plan.jobs
        self._stalls: dict[str, str] = {}
        self._overrun_sizes: dict[str, list[int]] = defaultdict(list)
        try:
            loaded = self._start()
        except (Broke, Declined, Violation) as error:
            self.close()
            said_why = isinstance(error, Misfit) and plan.target in LIBRARIES
            details = "" if said_why else getattr(error, "traceback", "") or self.take_output()
            lines = details.strip().splitlines()[-7:]
            raise CannotGrade("\n".join([f"cannot load {plan.target}: {error}", *lines])) from None
        self.features, self.backward = loaded.features, loaded.backward
        self.autograd, self.manners = loaded.autograd, loaded.manners
        try:
            self.implementation = offer = declarations.read(self.specs, plan, loaded)
            self.supports = supports.parse(self.specs, offer.supports, offer.operations)
            self.ties = supports.parse_ties(self.specs, offer.supports)
            self.compiles_for = supports.parse_compiles_for(
                self.specs, offer.compiles_for, offer.operations
            )
            self.departures = readings.parse(self.specs, offer.readings)
        except ValueError as error:
            self.close()
            raise CannotGrade(f"cannot load {plan.target}: {error}") from None

    @property
    def alive(self) -> bool:
        return self._connection.alive

    @property
    def resident_bytes(self) -> int:
        return self._connection.resident_bytes

    def ask(
        self,
        subject: str,
        action: str,
        *,
        large: bool = False,
        shape: supports.Shape | None = None,
        **arguments: Any,
    ) -> Any:
        """The reply to a request of `protocol`. Messages start with `subject`.

        On a case that is `large` on purpose, right code may be slow, or lack the memory. Code that
        compiles is slow on its first call at each `shape`.
        """
        size = sum(leaf.size for leaf in leaves(arguments) if isinstance(leaf, np.ndarray))
        overruns = self._overrun_sizes[subject]
        # Inputs smaller than any that overran still get their turn, a few times.
        if overruns and (size >= min(overruns) or len(overruns) >= _OVERRUNS_PER_FUNCTION):
            spared = f"{subject} was not called: it ran out of time or memory earlier"
            raise Overran(self._stalls.get(subject, spared))
        if self._cancelled:
            raise Cancelled
        if not self.alive:
            self.restarts += 1
            self._start()
        timeouts = _TIMEOUTS_IF_LARGE if large else 1
        first = (subject, shape) not in self._compiled
        if first and shape is not None:
            timeouts = _TIMEOUTS_TO_COMPILE
        try:
            reply = self._exchange(subject, action, arguments, self.plan.timeout * timeouts)
        except Overran as overran:
            if large and isinstance(overran, OutOfMemory):
                raise Declined(str(overran)) from None
            if isinstance(overran, Stalled):
                self._stalls[subject] = str(overran)
            overruns.append(size)
            if type(overran) is Overran and shape is None and first and not self.plan.command:
                raise Overran(
                    f"{overran}; if a first call compiles, declare COMPILES_FOR"
                ) from None
            raise
        self._compiled.add((subject, shape))
        return reply

    def release(self, all_threads: bool = True) -> None:
        """Let the worker forget the objects and output of the last case.

        A worker has two threads even where that is more than its share of the cores, since one
        would hide every race. They slow it down, so only cases with `all_threads` get both.
        """
        if self.alive:
            subject = "at the `keep` between cases, it" if self.plan.command else "the adapter"
            fields: dict[str, Any] = {"handles": []}
            if self.plan.jobs > 1 and "threads" in self.features:
                fields["threads"] = 0 if all_threads or self._share > 1 else 1
            self._exchange(subject, "keep", fields, self.plan.timeout)
        self.take_output()

    def take_output(self) -> str:
        return self._connection.take_output()

    def cancel(self) -> None:
        """From any thread: the request under way fails, and each later one raises `Cancelled`."""
        self._cancelled = True
        if self.alive:
            self._connection.kill()

    def close(self) -> None:
        self._connection.close()

    def _start(self) -> protocol.Loaded:
        self._connection = self._host(self.plan)
        fields = self.plan.model_dump(include=protocol.Load.model_fields.keys() - {"action"})
        self._compiled: set[tuple[str, supports.Shape | None]] = set()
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
        if (
            reply.fatal
        ):  # as after a crash: it is no refusal, and the next request gets a new worker
            self.close()
            raise Broke(f"{who} left its device unusable: {reply.raised}", reply.traceback)
        if reply.raised.startswith(("MemoryError", "OutOfMemoryError")):
            raise OutOfMemory(f"{who} raised {reply.raised}", reply.traceback)
        note = f" ({_NO_DECLINE})" if reply.raised.startswith("NotImplementedError") else ""
        raise Raised(f"{who} raised {reply.raised}{note}", reply.traceback)
