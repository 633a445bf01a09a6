"""A user's folder, and the `seqconform` command run from it."""

import json
import os
import subprocess
import sys
import sysconfig
import textwrap
from dataclasses import dataclass
from pathlib import Path

from typer.testing import CliRunner

from seqconform.conformance.commands.app import app

ROOT = Path(__file__).parents[1]
SEQCONFORM = str(Path(sysconfig.get_path("scripts"), "seqconform"))
OUTPUT, STATE = "prizma.delta-scan.output", "prizma.delta-scan.final-state"
CAUSAL = "prizma.delta-scan.causal"

# An adapter without torch, so that it loads at once. `right` is the scan as it should be.
_ADAPTER = """\
import ctypes, os, signal, subprocess, sys, time
import numpy as np

def right(q, k, v, beta, alpha, state):
    reads = []
    for t in range(q.shape[2]):
        reads.append(state @ q[:, :, t, :, None])
        state = alpha[:, :, t, None, None] * state
        error = v[:, :, t, :, None] - state @ k[:, :, t, :, None]
        state = state + beta[:, :, t, None, None] * error * k[:, :, t, None, :]
    return np.stack(reads, 2)[..., 0], state

def scan(q, k, v, beta, alpha, state):
    out, state = right(q, k, v, beta, alpha, state)
{body}
    return out, state

FRAMEWORK, OPERATIONS = "numpy", {{"prizma.delta_scan": scan}}
"""


def scan_adapter(body="pass"):
    """The source of an adapter that runs `body` once it has the right `out` and `state`."""
    return _ADAPTER.format(body=textwrap.indent(textwrap.dedent(body), "    "))


def only(*clauses):
    return [f"--clause={clause}" for clause in clauses]


@dataclass
class Ran:
    status: int
    printed: str
    out: Path

    @property
    def report(self):
        return json.loads((self.out / "report.json").read_text("utf-8"))

    @property
    def results(self):
        return {result["clause"]: result for result in self.report["results"]}

    def statuses(self, *clauses):
        return [self.results[clause]["status"] for clause in clauses]


@dataclass
class User:
    folder: Path

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    def start(self, *arguments, **variables):
        return subprocess.Popen(
            [SEQCONFORM, *map(str, arguments)],
            cwd=self.folder,
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def finish(self, process):
        printed, _ = process.communicate(timeout=600)
        return Ran(process.returncode, printed, self.folder / "out")

    def run(self, *arguments, **variables):
        return self.finish(self.start(*arguments, **variables))

    def grade(self, source, *options, **variables):
        self.write("adapter.py", source)
        return self.run("grade", "adapter.py", "--out=out", *options, **variables)

    def call(self, *arguments):
        """Like `run`, but in this process: for the commands that start no pytest."""
        before = list(sys.path)
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        sys.path[:] = before
        return Ran(result.exit_code, result.output, self.folder / "out")
