"""Spreads a run over pytest-xdist's gateways: jobs on this machine, or on other hosts."""

import atexit
import contextlib
import hashlib
import os
import re
import shlex
import socket
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import execnet
import pytest

from seqconform.conformance.adapters.adapter import Adapter
from seqconform.conformance.checkpoints import user_model
from seqconform.conformance.checks import plugins
from seqconform.conformance.core.errors import CannotGrade, suggestion
from seqconform.conformance.core.plan import Plan
from seqconform.conformance.running.sealing import sealed

_ROOT = Path(__file__).parents[2]
_KINDS = ("popen", "ssh", "vagrant_ssh", "socket")
_NEEDING_VALUES = (*_KINDS[1:], "python", "chdir", "nice", "id", "ssh_config", "via", "installvia")
_KEYS = ("popen", *_NEEDING_VALUES, "execmodel", "dont_write_bytecode")
_CLOSING_SECONDS = 10
_CALL = f"""
import importlib, sys
path, function, arguments = channel.receive()
sys.path[:] = path or sys.path
channel.send(getattr(importlib.import_module({__name__!r}), function)(*arguments))
"""


class Gateways:
    """A plugin for the pytest that starts the run. Making it checks each --gateway."""

    def __init__(self, adapter: Adapter, clauses: Sequence[str] = ()) -> None:
        self._plan = plan = adapter.plan.model_copy(update={"clauses": tuple(clauses)})
        self._specs = [each for given in plan.gateways for each in parse(given)]
        hosts = _visit(adapter, self._specs)
        self._specs = self._specs or ["popen"] * plan.jobs
        jobs = Counter(map(hosts.get, self._specs))
        self._jobs_on_host = [jobs[hosts.get(each)] for each in self._specs]

    @property
    def arguments(self) -> list[str]:
        return ["-p", "xdist.plugin", "--dist=worksteal", *(f"--tx={each}" for each in self._specs)]

    def pytest_xdist_setupnodes(self, config: pytest.Config, specs: Sequence[Any]) -> None:
        # Otherwise xdist copies its pytest into each host's home, and looks for the checks there.
        session: Any = config.pluginmanager.get_plugin("dsession")
        session.nodemanager.roots.clear()
        for spec, jobs in zip(specs, self._jobs_on_host, strict=True):
            _isolated(spec).jobs_on_host = jobs

    def pytest_xdist_newgateway(self, gateway: execnet.Gateway) -> None:
        _call(gateway, "seal_until_exit").waitclose()

    def pytest_configure_node(self, node: Any) -> None:
        plan = self._plan.model_copy(update={"jobs": node.gateway.spec.jobs_on_host})
        node.workerinput["plan"] = plan.model_dump_json()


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
        *(["it must name one of popen, ssh= and socket="] * (len({*keys} & {*_KINDS}) != 1)),
        *(["the count must be from 1 to 256"] * (not 1 <= int(count or 1) <= 256)),
    ]
    if problems:
        raise CannotGrade(f"--gateway {given!r} is not like 4*ssh=HOST//python=PATH: {problems[0]}")
    return [spec] * int(count or 1)


def _isolated(spec: Any) -> Any:
    spec.chdir = None  # each job makes a scratch folder of its own
    python = spec.python or (shlex.quote(sys.executable) if spec.popen else "python")
    spec.python = f"{python} -P"  # nothing is imported from the user's folder or the host's home
    return spec


def _call(gateway: execnet.Gateway, function: str, *arguments: Any) -> execnet.Channel:
    """Start one of this module's functions there. As in xdist, local jobs get our import path."""
    channel = gateway.remote_exec(_CALL)
    channel.send((sys.path if gateway.spec.popen else None, function, arguments))
    return channel


def _visit(adapter: Adapter, specs: list[str]) -> dict[str, str]:
    """Each spec's host name, once the host has shown that it would grade as this one does."""
    group, visits, hosts = execnet.Group(), {}, {}
    try:
        for spec in dict.fromkeys(specs):
            with _blaming(spec):
                gateway = group.makegateway(_isolated(execnet.XSpec(spec)))
                visits[spec] = _call(gateway, "look", _our_digest(), adapter.plan.model_dump_json())
        for spec, visit in visits.items():
            with _blaming(spec):
                hosts[spec], offer, plugged_in = visit.receive()
                if offer != _offer(adapter):
                    raise CannotGrade(f"{adapter.plan.target} offers something else there")
                for name, digest in _plugged_in(adapter).items():
                    if digest != plugged_in.get(name):
                        raise CannotGrade(f"the spec {name} there differs from this one")
    finally:
        group.terminate(_CLOSING_SECONDS)
    return hosts


@contextlib.contextmanager
def _blaming(spec: str) -> Iterator[None]:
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


def _digest(files: Iterable[Path]) -> str:
    """Installs from two commits can have one version number."""
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(files)))).hexdigest()


def _our_digest() -> str:
    return _digest(file for folder in plugins.OUR_FOLDERS for file in folder.rglob("*.py"))


def _plugged_in(adapter: Adapter) -> dict[str, str]:
    offered = {name.partition(".")[0] for name in adapter.implementation.operations}
    return {name: _digest(files) for name, files in plugins.sources.items() if name in offered}


def _offer(adapter: Adapter) -> str:
    return adapter.implementation.model_dump_json(exclude={"versions"})


# The rest runs on the far side of a gateway.


def look(digest: str, planned: str) -> tuple[str, str, dict[str, str]]:
    if digest != _our_digest():
        raise CannotGrade(f"the seqconform in {_ROOT} there differs from this one")
    plan = Plan.model_validate_json(planned)
    if not Path(plan.directory).is_dir():
        raise CannotGrade(f"there is no folder {plan.directory} there")
    load_specs(plan)
    if plan.own:
        user_model.of(plan)
    with contextlib.closing(Adapter(plan)) as adapter:
        return socket.gethostname(), _offer(adapter), _plugged_in(adapter)


def load_specs(plan: Plan) -> None:
    plugins.load_installed()
    for folder in plan.folders.values():
        plugins.load_folder(Path(plan.directory, folder))


def seal_until_exit() -> None:
    stack = contextlib.ExitStack()
    stack.enter_context(sealed())
    atexit.register(stack.close)


def plan_of_job(config: Any) -> Plan:
    """The run's plan, with the number of jobs that share this host."""
    # On other hosts xdist prefixes this, and leaves an empty entry that means the user's folder.
    path = os.environ.get("PYTHONPATH", "")
    os.environ["PYTHONPATH"] = path.removeprefix(f"{Path.cwd()}{os.pathsep}")
    return Plan.model_validate_json(config.workerinput["plan"])
