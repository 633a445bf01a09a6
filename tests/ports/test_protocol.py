"""`grade --command`, with programs that speak the protocol well and badly."""

import io
import json
import random
import shlex
import sys

import jsonschema
import numpy as np
import pytest

from seqconform.conformance.adapters import protocol
from seqconform.conformance.adapters.adapter import Adapter
from seqconform.conformance.adapters.in_process import InProcess
from seqconform.conformance.adapters.result_shapes import fitted
from seqconform.conformance.core.plan import Plan
from seqconform.conformance.core.specs import Specs
from seqconform.conformance.running.run import Run
from seqconform.conformance.suites.catalog import Catalog
from seqconform.conformance.worker import wire
from tests.user import CAUSAL, OUTPUT, ROOT, STATE, only, scan_adapter

# Only what docs/reference/protocol.md makes every program answer, with none of our code.
PROGRAM = """
import json

def send(message, data=b"", version=1, more=0):
    text = json.dumps(message).encode()
    sys.stdout.buffer.write(b"seqconform %d %d %d\\n" % (version, len(text), len(data) + more))
    sys.stdout.buffer.write(text + data)
    sys.stdout.flush()

for line in sys.stdin.buffer:
    lengths = map(int, line.split()[2:])
    request, data = (sys.stdin.buffer.read(length) for length in lengths)
    request = json.loads(request)
    if request["action"] == "load":
        reply = {"framework": "mine", "operations": ["prizma.delta_scan"]}
        # at load
        send(reply)
    elif request["action"] == "keep":
        send({})
    else:
        given = request["arguments"]
        out, state = scan(*(np.ndarray(a["shape"], a["dtype"], data, a["$array"]) for a in given))
        pairs = (0, out), (out.nbytes, state)
        results = [{"$array": at, "dtype": "float32", "shape": x.shape} for at, x in pairs]
        reply, data = {"results": results}, out.tobytes() + state.tobytes()
        # at a call
        send(reply, data)
"""
COMMAND = f"--command={shlex.quote(sys.executable)} port.py"


def grade(user, *options, scan="pass", load="pass", call="pass"):
    program = PROGRAM.replace("# at load", load).replace("# at a call", call)
    user.write("port.py", scan_adapter(scan) + program)
    return user.run("grade", COMMAND, "--out=out", *options)


def test_a_minimal_program_passes_all_that_it_can_be_graded_on(user):
    ran = grade(user, "--profile=quick", "--jobs=2", "--strict")
    assert (ran.status, ran.report["implementation"]["framework"]) == (0, "mine")
    left = {n for n, each in ran.results.items() if each["seconds"] and each["status"] != "pass"}
    skipped = ("gradients", "training", "views", "inputs-unchanged")
    assert left == {f"prizma.delta-scan.{name}" for name in skipped}


def test_a_failure_is_shrunk_and_both_commands_repeat_it(user):
    ran = grade(user, *only(OUTPUT), scan="out[:, :, 4:] *= 2")
    assert ran.results[OUTPUT]["counterexample"]["inputs"]["q"].startswith("[1,1,5,2]")
    for command in ran.results[OUTPUT]["reproduce"]:
        assert user.run(*shlex.split(command)[1:]).status == 1


def test_a_race_is_found_without_the_programs_help(user):
    race = "global n; n = globals().get('n', 0) + (q.shape[:2] == (16, 8)); out *= 1 + (n == 2)"
    ran = grade(user, *only("prizma.delta-scan.sizes"), scan=race)
    assert "on repeating the call" in ran.printed


def test_supports_declines_and_changed_inputs_are_carried(user):
    sizes = "{'K': [4], 'T': {'start': 1, 'stop': 9, 'step': 1}}"
    declared = f"reply['supports'] = {{'prizma.delta_scan': {sizes}}}"
    unchanged = "prizma.delta-scan.inputs-unchanged"
    ran = grade(
        user,
        *only(OUTPUT, unchanged),
        scan="assert q.shape[3] == 4 and q.shape[2] < 9",
        load=declared,
        call="reply = {'declined': 'two'} if len(out) == 2 else reply | {'changed': [5]}",
    )
    assert ran.results[OUTPUT]["message"].endswith("cases: two")
    assert "changed its input state" in ran.results[unchanged]["message"]


BAD_CALLS = {
    "wrote b'debug' to its standard output": "print('debug', end='', flush=True); time.sleep(99)",
    "wrote b'T = 1": "print('T = 1', flush=True)",
    "sent a short message: 12 of the 16 bytes of data": "send(reply, data, more=4); continue",
    "and ended its process with exit status 3": "send(reply, data, more=4); sys.exit(3)",
    "announced 1,152,921,504,606,846,988 bytes of data": "send(reply, data, more=2**60); continue",
    "speaks version 2 of the protocol": "send(reply, data, version=2); continue",
    "outside its 8 bytes of data": "data = data[:8]",
    "sent an array of dtype 'float64'": "results[0]['dtype'] = 'float64'",
    "result: unknown key (did you mean results?)": "reply = {'result': results}",
    "results: Input should be a valid list": "reply = {'results': results[0]}",
    "wrote b'\\n' to its standard": "send(reply, data + b'\\n', more=-1); continue",
    "was killed by signal 11": "ctypes.string_at(0)",
    "raised no such kernel": "reply = {'raised': 'no such kernel'}",
    "it returned 1 results, not 2 (out, state)": "del results[1]",
    "state is of the kind int, not float": "results[1]['dtype'] = 'int32'",
    "out is of the kind plain, not float": "results[0] = out.tolist()",
    "out has shape [1]": "results[0]['shape'] = [1]",
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_a_bad_reply_names_its_cause_and_spares_the_other_clauses(user, message):
    """Only the simplest case is spoilt, which the causal clause does not have."""
    call = f"if out.size == 1 and state.size == 2: {BAD_CALLS[message]}"
    ran = grade(user, "--timeout=90", "--profile=quick", *only(OUTPUT, CAUSAL), call=call)
    assert message in ran.results[OUTPUT]["message"]
    assert ran.status == 1
    assert ran.statuses(CAUSAL) == ["pass"] or "short message" in message


def test_a_program_that_hangs_runs_into_the_timeout(user):
    ran = grade(user, "--timeout=3", *only(STATE), call="time.sleep(99)")
    assert "no answer within 3 s (--timeout); a program must flush" in ran.printed


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("./absent", "not found"),
        ("echo usage: port FILE", "wrote b'usage: port FILE\\n'"),
        ("yes", "wrote b'y\\ny"),
        ("cat", "not valid: framework: Field required"),
        ("echo seqconform 9 2 0; sleep 99", "speaks version 9"),
        ("echo seqconform 1 99999999 0; sleep 99", "99,999,999 bytes of JSON"),
        ("printf 'seqconform 1 2 0\\r\\n{}'; sleep 99", "began a message with"),
        ("printf seqconf; sleep 99", "stopped within a message's first line"),
    ],
)
def test_a_program_that_does_not_load_says_why(user, command, message):
    ran = user.run("grade", f"--command={command}")
    assert (ran.status, message in ran.printed) == (2, True), ran.printed


@pytest.mark.parametrize("arguments", [(), ("reference", COMMAND), (COMMAND, "--python=python")])
def test_one_thing_is_graded(user, arguments):
    assert user.call("grade", *arguments).status == 2


def test_our_own_worker_is_such_a_command(user):
    worker = [
        sys.executable,
        str(ROOT / "conformance/worker/__main__.py"),
        "seqconform.impls.reference",
    ]
    clauses = only("prizma.model.step", "prizma.model.updates", "prizma.conv.gradients")
    ran = user.run("grade", f"--command={shlex.join(worker)}", "--profile=quick", *clauses)
    assert (ran.status, "3 of 3 clauses" in ran.printed) == (0, True)


def as_json(message):
    stream = io.BytesIO()
    wire.send(stream, message)
    stream.seek(0)
    return json.loads(stream.read(int(stream.readline().split()[2])))


def test_every_message_of_our_worker_meets_its_schema():
    seen = {}

    class Listening(InProcess):
        def exchange(self, request, timeout):
            reply = super().exchange(request, timeout)
            kind = request["action"], request.get("name")
            seen.setdefault(kind, (as_json(request), as_json(reply)))
            return reply

    run = Run(Adapter(Plan(target="reference", profile="quick", seed=0), Listening), Catalog())
    for clause in ("model.updates", "model.tied", "model.inputs-unchanged", "model.state-bounded"):
        assert run.grade(f"prizma.{clause}").result.status == "pass"
    assert run.grade("prizma.model.chunked-training").result.status == "pass"
    assert run.grade("prisme.bypass.no-slots").result.status == "pass"
    callers = Adapter(Plan(target="reference"), Listening)  # the quick profile may make no copy
    assert Run(callers, Catalog()).grade("prizma.serving.callers").result.status == "pass"
    run.adapter.ask("", "call", **HEAD_NORM)
    run.adapter.ask("", "repeat", seconds=0.0)
    assert {action for action, _ in seen} == set(protocol.EXCHANGES)
    for (action, _), pair in seen.items():
        for side, message in zip(("request", "reply"), pair, strict=True):
            schema = (ROOT / f"spec/schemas/protocol/{action}-{side}.json").read_bytes()
            jsonschema.validate(message, json.loads(schema))
            assert message.keys() <= json.loads(schema)["properties"].keys()


HEAD_NORM = {
    "name": "thretnet.head_norm",
    "owner": None,
    "arguments": [np.ones((1, 8, 1, 48), "f")],
    "wide": [],
    "outputs": [["out", "float"]],
}
REPLIES = [
    ("load", {"framework": "C", "operations": ["gdn.scan"], "supports": {"gdn.scan": {"K": [2]}}}),
    ("call", {"results": [np.ones((2, 3), "f"), np.arange(3), np.ones(1, bool)], "changed": [0]}),
    ("call", {"results": [wire.Handle(3), {"a": np.ones(0, "f")}], "methods": ["step"]}),
    ("gradients", {"results": [np.ones((1, 8, 1, 48), "f")], "gradients": [np.ones(2, "f"), None]}),
    ("call", {"raised": "é"}),
]
ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    3,
    2**31,
    2**62,
    2**64,
    1.5,
    1e999,
    "",
    "int32",
    "\ud800",
    [],
    {},
]
ODD_VALUES += [[2**40, 2**40], [0, 2**62], [1] * 70, [-1], {"$handle": []}, {"$array": 0}]


def spoilt_json(node, rng):
    if rng.random() < 0.08:
        return rng.choice(ODD_VALUES)
    if isinstance(node, dict):
        return {key: spoilt_json(each, rng) for key, each in node.items() if rng.random() > 0.03}
    return [spoilt_json(each, rng) for each in node] if isinstance(node, list) else node


def spoilt(frame, rng):
    """With odd values in a message that is framed well, or with its very bytes changed."""
    if rng.random() < 0.6:
        line, _, rest = frame.partition(b"\n")
        length = int(line.split()[2])
        text = json.dumps(spoilt_json(json.loads(rest[:length]), rng)).encode()
        text = rng.choice(
            [text] * 50 + [b"[" * 9999, b'{"a":' * 900 + b"0" + b"}" * 900, b"9" * 9999]
        )
        return b"seqconform 1 %d %d\n" % (len(text), len(rest) - length) + text + rest[length:]
    start = rng.randrange(min(len(frame), rng.choice([25, 200])))
    other = rng.choice([b"", b"9" * 19, b"-", b" ", b"\n", rng.randbytes(rng.randrange(1, 4))])
    return frame[:start] + other + frame[start + rng.choice([0, 1, 1, 5, len(frame)]) :]


@pytest.mark.parametrize("seed", range(4))
def test_no_reply_gets_past_the_parser_but_as_a_reply_or_a_named_fault(seed):
    rng, outcomes = random.Random(seed), set()
    for action, message in rng.choices(REPLIES, k=3000):
        wire.send(frame := io.BytesIO(), message)
        stream = io.BufferedReader(io.BytesIO(spoilt(frame.getvalue(), rng)))
        try:
            received = wire.receive(stream, 2**20)
            reply = protocol.parse_reply(action, received)
        except (wire.Garbled, EOFError) as error:
            assert len(str(error)) < 1500
            outcomes.add(" ".join(str(error).split()[:3]))
            continue
        assert sum(getattr(leaf, "nbytes", 0) for leaf in wire.leaves(received)) <= 2**20
        try:
            fitted(Specs().operations["thretnet.head_norm"], getattr(reply, "results", []), {})
            outcomes.add("fits")
        except ValueError as misfit:
            assert str(misfit).startswith(("it returned", "out "))
    assert {"fits", "sent a short", "sent an array", "sent a reply", "began a message"} <= outcomes
