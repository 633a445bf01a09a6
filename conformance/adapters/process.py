"""Starts, watches and stops one worker, through the keeper that is its parent."""

import contextlib
import io
import os
import select
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any

import psutil

from seqconform.conformance.adapters import machine
from seqconform.conformance.adapters.memory import MemoryLimit
from seqconform.conformance.adapters.pipe import STALL_SECONDS, Replies
from seqconform.conformance.core.errors import Broke, CannotGrade, OutOfMemory, Overran, Stalled
from seqconform.conformance.core.plan import Plan
from seqconform.conformance.worker import wire

_ENTRY_POINT = Path(wire.__file__).with_name("__main__.py")
_KEPT_OUTPUT_BYTES = 8_000
_POLL_SECONDS = 0.05
_CLEARING_SECONDS = 5
_GIB = 2**30


class WorkerProcess:
    def __init__(self, plan: Plan) -> None:
        python = plan.python or sys.executable
        # Idle threads that spin would take the oracle's cores, and crawl on a busy machine.
        environment = {"OMP_WAIT_POLICY": "passive", **os.environ}
        if plan.import_path and not (plan.python or plan.command):
            environment["PYTHONPATH"] = os.pathsep.join(plan.import_path)
        if plan.jobs > 1:
            cores = machine.cores()
            threads = max(min(2, cores), cores // plan.jobs)  # see `Adapter.release`
            environment.setdefault("OMP_NUM_THREADS", str(threads))
        try:
            self._process = subprocess.Popen(
                [python, "-u", str(_ENTRY_POINT), *plan.worker_arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=plan.directory,
                env=environment,
                start_new_session=True,  # its own group, so that its children are stopped too
            )
        except OSError as error:
            raise CannotGrade(f"cannot start {python}: {error.strerror}") from None
        assert self._process.stdin and self._process.stdout and self._process.stderr
        self._requests, self._stdout = self._process.stdin, self._process.stdout
        self._printed = self._process.stderr
        os.set_blocking(self._printed.fileno(), False)
        self._keeper = psutil.Process(self._process.pid)
        self._pipe = Replies(self._stdout.fileno(), self._keeper)
        self._replies = io.BufferedReader(self._pipe)
        self._command = plan.command
        self._max_bytes = (plan.max_memory_gib or 0) * _GIB or psutil.virtual_memory().total / 2
        self._memory = MemoryLimit(self._keeper, self._max_bytes)
        self._output = b""
        self._output_lock = threading.Lock()
        self._waiting: tuple[float, float] | None = None  # (since, timeout)
        self._stopped_for: Overran | None = None
        self._closing = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()

    @property
    def alive(self) -> bool:
        return not self._closing.is_set()

    @property
    def resident_bytes(self) -> int:
        return self._memory.resident()

    def exchange(self, request: dict[str, Any], timeout: float) -> dict[str, Any]:
        """Send one request and wait for its reply. If there is none, the worker is closed."""
        self._waiting = (time.monotonic(), timeout)
        try:
            self._pipe.begun, self._pipe.awaited = False, True
            with contextlib.suppress(BrokenPipeError):  # what it wrote before it ended may say why
                wire.send(self._requests, request)
            reply = wire.receive(self._replies, self._max_bytes)
            self._pipe.awaited = False
            if surplus := self._replies.peek(1):  # the next call would get the blame
                raise wire.stray(surplus)
            return reply
        except (EOFError, wire.Short) as error:
            if self._pipe.stalled:
                self.close()
                raise Stalled(f"{error}, and then was idle for {STALL_SECONDS:g} s") from None
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(1)  # so that its own exit status is seen, not our signal
            self.close()
            if self._stopped_for:
                raise self._stopped_for from None
            ending = _describe_exit(self._process.returncode, self._command)
            raise Broke(f"{error}, and {ending}" if str(error) else ending) from None
        except BaseException:  # a garbled reply, or Ctrl-C: the stream is now out of step
            self.close()
            raise
        finally:
            self._waiting = None

    def take_output(self) -> str:
        """The end of what the adapter has printed since this was last called."""
        if self.alive:
            self._read_output()
        with self._output_lock:
            output, self._output = self._output, b""
        return output.decode(errors="replace")

    def close(self) -> None:
        if not self.alive:
            return
        self._closing.set()
        self.kill()
        self._watcher.join()
        self._process.wait()
        self._read_output()
        for stream in (self._requests, self._stdout, self._printed):
            with contextlib.suppress(BrokenPipeError):
                stream.close()

    def _read_output(self) -> None:
        with self._output_lock, contextlib.suppress(BlockingIOError):
            fresh = os.read(self._printed.fileno(), 2**20)
            self._output = (self._output + fresh)[-_KEPT_OUTPUT_BYTES:]

    def _watch(self) -> None:
        """Drain the output, so the worker never blocks on it, and enforce the limits."""
        printing = select.poll()  # select() takes no descriptor past 1,023
        printing.register(self._printed, select.POLLIN)
        while self.alive and self._process.poll() is None and not self._stopped_for:
            if printing.poll(1000 * _POLL_SECONDS):
                self._read_output()
            with contextlib.suppress(psutil.Error):
                self._stopped_for = self._limit_exceeded()
        if self._stopped_for and not self._command:
            self._process.send_signal(signal.SIGUSR1)  # it prints where it is
            time.sleep(2 * _POLL_SECONDS)
        self.kill()  # also when it died by itself: a child may still hold the pipe open

    def _limit_exceeded(self) -> Overran | None:
        waiting = self._waiting
        if waiting and time.monotonic() - waiting[0] > waiting[1]:
            hint = "; a program must flush each reply" if self._command else ""
            return Overran(f"gave no answer within {waiting[1]:g} s (--timeout){hint}")
        if self._memory.exceeded():
            limit = f"{self._max_bytes / _GIB:.3g} GiB"
            return OutOfMemory(f"used more than {limit} of memory (--max-memory)")
        return None

    def kill(self) -> None:
        with contextlib.suppress(psutil.Error):
            for child in self._keeper.children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    child.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_CLEARING_SECONDS)  # the keeper kills what was forked meanwhile
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)


def _describe_exit(status: int, through_a_shell: bool) -> str:
    if through_a_shell and status - 128 in signal.valid_signals():
        status = 128 - status
    if status >= 0:
        return f"ended its process with exit status {status}"
    hint = ", perhaps for lack of memory" if -status == signal.SIGKILL else ""
    return f"was killed by signal {-status} ({signal.strsignal(-status)}){hint}"
