"""Hosts an adapter in this very process, where a debugger can reach it. Nothing is isolated."""

from typing import Any

import numpy as np

from seqconform.conformance.core.plan import Plan
from seqconform.conformance.worker.host import Host
from seqconform.conformance.worker.wire import map_leaves


class InProcess:
    alive, resident_bytes = True, 0

    def __init__(self, plan: Plan) -> None:
        self._host = Host(*plan.worker_arguments)

    def exchange(self, request: dict[str, Any], timeout: float) -> dict[str, Any]:
        # In C order, as the wire would bring them.
        request = map_leaves(
            lambda x: np.asarray(x, order="C") if isinstance(x, np.ndarray) else x, request
        )
        return self._host.answer(request, caught=(Exception, SystemExit))  # Ctrl-C is the user's

    def take_output(self) -> str:
        return ""  # it has already reached the terminal

    def kill(self) -> None:
        """There is no process to end."""

    def close(self) -> None:
        self._host.keep([])
