"""Runs each failure's standalone script, in a process that has imported the library alone."""

import contextlib
import io
import multiprocessing
import os
import traceback
from multiprocessing.connection import Connection

from evidence.survey.records import Confirmation, Surveyed
from seqconform.conformance.core.results import Result

_SECONDS = 300
_OUTPUT_CHARACTERS = 400
_SCRIPT = "<script>"
# Each script's process is forked from one that has these, since importing them takes seconds.
_PRELOADED = {
    "transformers": [
        "transformers.modeling_utils",
        "transformers.generation.utils",
        "torch._dynamo",
    ],
    "mlx-lm": ["mlx_lm"],
}


def confirmed(record: Surveyed, silent: bool) -> Surveyed:
    found = dict(record.confirmations)
    for result in record.results:
        wanted = (result.broke or silent) and result.clause not in found
        if wanted and result.counterexample and result.counterexample.script:
            found[result.clause] = confirm(result, _PRELOADED[record.library])
    return record.model_copy(update={"confirmations": found})


def confirm(result: Result, preloaded: list[str]) -> Confirmation:
    """Wrong numbers must trip the script's own assertion, and a crash must be of the same type."""
    assert result.counterexample
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, *preloaded])
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=_run, args=(result.counterexample.script, theirs))
    process.start()
    theirs.close()
    try:
        raised, output = ours.recv() if ours.poll(_SECONDS) else ("", "it did not end")
    except EOFError:
        raised, output = "was killed", "its process was killed"
    process.kill()
    process.join()
    crashed = result.status == "error" or result.observed == "crashed"
    shown = bool(raised) and raised in result.message if crashed else raised == _SCRIPT
    return Confirmation(shown=shown, output=output[-_OUTPUT_CHARACTERS:])


def _run(script: str, answer: Connection) -> None:
    raised, output = "", io.StringIO()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # the libraries' warnings
    with contextlib.redirect_stdout(output):
        try:
            exec(compile(script, _SCRIPT, "exec"), {"__name__": "__main__"})
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1].filename
            own_assertion = isinstance(error, AssertionError) and place == _SCRIPT
            raised = _SCRIPT if own_assertion else f"raised {type(error).__name__}"
            print(f"{type(error).__name__}: {error}"[: _OUTPUT_CHARACTERS // 2].strip(": "))
    answer.send((raised, output.getvalue().strip()))
