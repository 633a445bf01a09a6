"""execnet's gateways, as pytest-xdist's --tx names them: a Python here, or on another host."""

import contextlib
import re
import shlex
import sys
from collections.abc import Iterator

import execnet

from seqconform.conformance.core.errors import CannotGrade, suggestion

_KINDS = ("popen", "ssh", "vagrant_ssh", "socket")
_NEEDING_VALUES = (*_KINDS[1:], "python", "chdir", "nice", "id", "ssh_config", "via", "installvia")
_KEYS = ("popen", *_NEEDING_VALUES, "execmodel", "dont_write_bytecode")
_CALL = """
import importlib, os, signal, sys
path, module, function, lifeline = channel.receive()
sys.path[:] = path or sys.path
signal.signal(signal.SIGTERM, signal.default_int_handler)
busy = [os.getpid()]
try:
    lifeline.setcallback(lambda _: [os.kill(x, signal.SIGTERM) for x in busy], endmarker=None)
    getattr(importlib.import_module(module), function)(channel)
except KeyboardInterrupt:
    pass
finally:
    busy.clear()
"""


def parse(given: str) -> list[str]:
    """The spec after `N*`, N times."""
    count, spec = re.findall(r"(?s)^(?:(\d{1,9})\*)?(.*)", given)[0]
    parts = [part.partition("=") for part in spec.split("//")]
    keys = [key for key, _, _ in parts]
    problems = [
        *(
            f"{key!r} is not a key{suggestion(key, _KEYS)}"
            for key in keys
            if key not in _KEYS and not key.startswith("env:")
        ),
        *(f"{key} is given twice" for key in keys if keys.count(key) > 1),
        *(
            f"{key} needs a value"
            for key, _, value in parts
            if key in _NEEDING_VALUES and not value
        ),
    ]
    if len({*keys} & {*_KINDS}) != 1:
        problems.append("it must name one of popen, ssh= and socket=")
    if not 1 <= int(count or 1) <= 256:
        problems.append("the count must be from 1 to 256")
    if problems:
        raise CannotGrade(f"--gateway {given!r} is not like 4*ssh=HOST//python=PATH: {problems[0]}")
    return [spec] * int(count or 1)


def start(
    group: execnet.Group, given: str, module: str, function: str
) -> tuple[execnet.Channel, execnet.Channel]:
    """Call `function(channel)` in a new gateway. A local one gets our import path.

    Return that channel, and another whose closing interrupts the call.
    """
    spec = execnet.XSpec(given)
    spec.chdir = None
    python = spec.python or (shlex.quote(sys.executable) if spec.popen else "python")
    spec.python = f"{python} -P"  # nothing is imported from the user's folder or the host's home
    gateway = group.makegateway(spec)
    channel, lifeline = gateway.remote_exec(_CALL), gateway.newchannel()
    channel.send((sys.path if spec.popen else None, module, function, lifeline))
    return channel, lifeline


@contextlib.contextmanager
def blaming(spec: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # execnet raises whatever its transport does
        why = f"it did not start ({type(error).__name__}: {error})"
        if isinstance(error, execnet.RemoteError):
            why = str(error).partition("CannotGrade: ")[2] or (
                f"its Python cannot run seqconform ({str(error).strip().splitlines()[-1]})"
            )
        elif isinstance(error, CannotGrade):
            why = str(error)
        elif type(error) in (EOFError, BrokenPipeError, OSError):  # the connection closed
            why = "its Python did not start, or ended at once"
        raise CannotGrade(f"cannot use --gateway {spec}: {why.strip()}") from None
