"""Tells a shrunk failure: its calls, the first layer that departs, and a standalone script."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from seqconform.conformance.checks.check import Case, Explanation
from seqconform.conformance.checks.model import Model
from seqconform.conformance.checks.trial import Trial
from seqconform.conformance.common.manners import MANNERS
from seqconform.conformance.common.server import Sent, call_with_states
from seqconform.conformance.core.errors import Broke, Declined, Misfit, NotOffered, Violation
from seqconform.conformance.lm.answers import unmasked
from seqconform.conformance.lm.judging import Scenario, Wrong
from seqconform.conformance.numerics.comparator import rms
from seqconform.conformance.worker.wire import Handle
from seqconform.spec.lm.operations import MODEL
from seqconform.spec.tensor import Array

_PARAMETERS = {
    method.name: [value.name for value in method.inputs if value.kind != "opaque"]
    for method in MODEL.methods
}
_SHORT_ROW = 16
_SHOWN_CHARACTERS = 110


def explain(trial: Trial, case: Case) -> Explanation | None:
    for session in case["scenarios"]:
        scenario = Scenario(trial, case["seed"], session)
        try:
            scenario.require_agreement()
        except Declined:
            continue
        except (Violation, Broke) as error:
            return _explained(trial, scenario, isinstance(error, Broke | Misfit))
    try:
        scenario.require_memory()
    except (Violation, Broke):
        return Explanation({"rows": "two that differ in all but their last token"})
    return None


def _explained(trial: Trial, scenario: Scenario, raised: bool) -> Explanation:
    """A result of the wrong shape counts as `raised`."""
    log, wrong, where, notes = scenario.server.log, scenario.wrong, None, []
    manners = [MANNERS[name].says for name in dict.fromkeys(x.manner for x in log) if name]
    if wrong:
        origin = wrong.answer.origins[wrong.place]
        log = log[: origin.call + 1]
        where = {
            "row": origin.row,
            "column": origin.column,
            "tokens": list(wrong.answer.tokens),
            "position": wrong.answer.first + wrong.place,
            # A script tests the largest error. Where only the RMS is over, that is over its limit.
            "limit": float(wrong.limits[1 if wrong.largest_error <= wrong.limits[0] else 0]),
        }
        with contextlib.suppress(Violation, Broke, NotOffered):
            if not manners and (layer := _first_departure(scenario.fresh_variant(), log, wrong)):
                notes.append(f"first layer that departs: {layer}")
    elif raised and trial.sent_calls[-1].signature.name == "forward":
        last = Sent("forward", trial.sent_calls[-1].arguments)
        log = log if log and log[-1].method == "forward" else [*log, last]
    calls, script = _as_data(log), ""
    if raised and scenario.rows.longest == math.inf and _tokens_in(log) > _SHORT_ROW:
        notes.append('if rows cannot be so long, give the model `row_limits() -> {"longest": N}`')
    if manners:
        notes.append(f"the calls were made {'; '.join(manners)}, which no script repeats")
    elif (wrong or raised) and scenario.model.has("write_script"):
        try:
            script = str(scenario.fresh_variant().call("write_script", calls, where))
        except (Violation, Broke, NotOffered) as error:
            notes.append(f"there is no script: {error}")
    inputs = {"variant": name} if (name := scenario.server.variant_name) else {}
    inputs |= {f"call {number}": _as_text(call) for number, call in enumerate(calls, 1)}
    return Explanation(inputs, tuple(notes), script)


def _first_departure(model: Model, log: Sequence[Sent], wrong: Wrong) -> str:
    """The first layer that gave, nowhere in the last call, what it gives `forward` there."""
    states: dict[int | None, Handle] = {}
    for number, (method, arguments, request, source, _) in enumerate(log, 1):
        if number == len(log):
            model.call("record_layers")
        if method == "fork_state" and not model.has(method):
            states[request] = states[source]
            continue
        held = {"state": states.get(request) or states.get(source), "other": states.get(source)}
        if state := call_with_states(model, method, arguments, held).get("state"):
            states[request] = state
    seen: dict[str, Array] = model.call("record_layers")
    tokens, position = wrong.answer.tokens, wrong.answer.first + wrong.place
    logits = unmasked(model.forward(np.array([tokens]))[0, position])
    allowed = wrong.limits[1] / rms(logits)  # as a share of a layer's output
    for name, outputs in model.call("record_layers").items():
        others = seen.get(name, np.zeros((0, 0)))
        if len(outputs) == len(tokens) and len(others) and others.shape[1:] == outputs.shape[1:]:
            distances = np.sqrt(np.square(others - outputs[position]).mean(-1))
            nearest, size = np.nan_to_num(distances, nan=np.inf).min(), rms(outputs[position])
            if nearest > allowed * size > 0:
                return f"{name} (by {nearest / size:.2g} of its output)"
    return ""


def _tokens_in(log: Sequence[Sent]) -> int:
    arrays = [call.arguments[0] for call in log if call.arguments]
    return sum(each.shape[-1] for each in arrays if isinstance(each, np.ndarray))


def _as_data(log: Sequence[Sent]) -> list[dict[str, Any]]:
    """As `write_script` takes them. States count from 1, and a run of steps is one call."""
    calls: list[dict[str, Any]] = []
    numbers: dict[int, int] = {}
    for method, arguments, request, source, _ in log:
        plain = [each.tolist() if isinstance(each, np.ndarray) else each for each in arguments]
        call: dict[str, Any] = {"method": method}
        for name, number in (("source", source), ("state", request)):
            if number is not None:
                call[name] = numbers.setdefault(number, len(numbers) + 1)
        if method == "step" and calls and call.items() <= calls[-1].items():
            for row, token in zip(calls[-1]["arguments"]["tokens"], plain[0], strict=True):
                row += token
        else:
            calls.append(call | {"arguments": dict(zip(_PARAMETERS[method], plain, strict=True))})
    return calls


def _as_text(call: dict[str, Any]) -> str:
    def shown(value: Any) -> str:
        text = str(value).replace("True", "1").replace("False", "0")
        if len(text) > _SHOWN_CHARACTERS:
            lengths = ", ".join(str(len(row)) for row in value)
            return f"<rows of {lengths}>"
        return text

    arguments = [f"{name}={shown(value)}" for name, value in call["arguments"].items()]
    makes_its_state = call["method"] in ("init_state", "fork_state")
    states = ["source"] if makes_its_state else ["state", "source"]
    arguments += [f"state{call[name]}" for name in states if name in call]
    text = f"{call['method']}({', '.join(arguments)})"
    if call["method"] == "step" and len(call["arguments"]["tokens"][0]) > 1:
        text += ", one token at a time"
    return f"state{call['state']} = {text}" if makes_its_state else text
