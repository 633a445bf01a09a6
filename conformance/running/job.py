"""A job: a process behind a gateway that grades the clauses that it is sent. Both ends are here."""

import contextlib
import functools
import hashlib
import socket
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import execnet

from seqconform.conformance.checks.caller import Use
from seqconform.conformance.core.errors import CannotGrade
from seqconform.conformance.core.plan import Plan
from seqconform.conformance.core.results import Result, Status
from seqconform.conformance.running import gateways, options
from seqconform.conformance.running.clause import Found, Graded
from seqconform.conformance.running.run import Run
from seqconform.conformance.suites.catalog import OUR_FOLDERS, Catalog
from seqconform.conformance.worker.tuning import tune_this_process


class Lost(Exception):
    """The job ended before it answered."""


class Job:
    """It starts at once. Call `greet`, `load` and `require_like` in that order, before `grade`."""

    def __init__(self, group: execnet.Group, gateway: str) -> None:
        self._blamed = functools.partial(gateways.blaming, gateway)
        with self._blamed():
            self._channel, self._lifeline = gateways.start(group, gateway, __name__, serve.__name__)

    def greet(self) -> str:
        """Its host's name."""
        with self._blamed():
            host, folder, digest = self._channel.receive()
            if digest != _our_digest():
                raise CannotGrade(f"the seqconform in {folder} there differs from this one")
        return str(host)

    def load(self, plan: Plan) -> None:
        with self._blamed():
            self._channel.send(plan.model_dump_json())

    def require_like(self, run: Run) -> None:
        with self._blamed():
            theirs = self._channel.receive()
            for difference, ours in _identity(run).items():
                if theirs.get(difference) != ours:
                    raise CannotGrade(difference)

    def grade(self, clause: str, failed: Mapping[str, Status], on_found: Found) -> Graded:
        try:
            self._channel.send((clause, failed))
            while (answer := self._channel.receive())[0] == "found":
                on_found(*answer[1:])
        except (EOFError, OSError, execnet.RemoteError):
            raise Lost from None
        _, result, saved_case, uses = answer
        return Graded(Result.model_validate_json(result), saved_case, [Use(*x) for x in uses])

    def end(self) -> None:
        with contextlib.suppress(OSError):
            self._lifeline.close()


def serve(channel: execnet.Channel) -> None:
    tune_this_process()
    channel.send((socket.gethostname(), str(OUR_FOLDERS[0].parent), _our_digest()))
    plan = Plan.model_validate_json(channel.receive())
    if not Path(plan.directory).is_dir():
        raise CannotGrade(f"there is no folder {plan.directory} there")
    run = options.load(Catalog(plan.folders.values(), plan.directory), plan)

    def on_found(status: Status, message: str) -> None:
        channel.send(("found", status, message))

    with contextlib.closing(run.adapter):
        channel.send(_identity(run))
        for name, failed in channel:
            result, saved_case, uses = run.grade_unrecorded(name, failed, on_found)
            channel.send(("graded", result.model_dump_json(), saved_case, list(map(tuple, uses))))


def _identity(run: Run) -> dict[str, Any]:
    """What must be the same on every host, by the message for a difference."""
    offer = run.adapter.implementation
    return {
        f"{offer.name} offers something else there": offer.model_dump_json(exclude={"versions"}),
        **{
            f"the spec {name} there differs from this one": _digest(run.catalog.suite(name).files)
            for name in sorted(offer.specs)
        },
    }


@functools.cache
def _our_digest() -> str:
    """Installs from two commits can have one version number."""
    return _digest(file for folder in OUR_FOLDERS for file in folder.rglob("*.py"))


def _digest(files: Iterable[Path]) -> str:
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(files)))).hexdigest()
