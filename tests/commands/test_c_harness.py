"""`init --language c`: the files that it writes, filled in, built with cc and graded."""

import json
import re
import shlex
import struct
import subprocess
from pathlib import Path

import pytest

from seqconform.conformance.core.specs import Specs
from tests.test_docs import blocks
from tests.user import ROOT, only

UNWRITTEN = 'sc_decline("not written yet");'
STRICT = ("-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror")
SANITIZED = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all")
OUTPUT, STATE = "gdn.scan.output", "gdn.scan.final-state"
UNCHANGED = "gdn.scan.inputs-unchanged"
(SCAN,) = blocks("docs/guides/port.md", "c")


def fill(*bodies, edits=()):
    """Put the bodies in adapter.c's first functions, then replace each (old, new) of `edits`."""
    source = Path("adapter.c").read_text("utf-8")
    for old, new in [*((UNWRITTEN, body) for body in bodies), *edits]:
        assert old in source
        source = source.replace(old, new, 1)
    Path("adapter.c").write_text(source, "utf-8")


def build(*flags):
    subprocess.run(["cc", *STRICT, "adapter.c", *flags, "-lm", "-o", "adapter"], check=True)


def write(user, operation, *bodies, edits=(), flags=("-O1",)):
    assert user.call("init", operation, "--language=c").status == 0
    fill(*bodies, edits=edits)
    build(*flags)


def grade(user, *options):
    return user.run("grade", "--command=./adapter", "--out=out", "--profile=quick", *options)


def run_as_written(user, line):
    program, *arguments = shlex.split(line)
    if program == "seqconform":
        return user.run(*arguments)
    return subprocess.run([program, *arguments], check=True)


def test_every_operation_builds_and_earns_nothing_until_it_is_filled_in(user):
    assert user.call("init", *Specs().operations, "--language=c").status == 0
    build("-O2")
    ran = grade(user, *only(OUTPUT, "prizma.model.step", "prizma.init.layout", "thretnet.cuts"))
    assert (ran.status, "not written yet" in ran.printed) == (1, True)
    assert {each["status"] for each in ran.report["results"]} == {"not_offered"}


def test_the_guide_leads_to_its_verdict(user):
    page = (ROOT / "docs/guides/port.md").read_text("utf-8")
    assert len(page.partition("## Vectors")[0].splitlines()) < 60
    assert run_as_written(user, re.search("`(seqconform init .*?)`", page)[1]).status == 0
    fill(SCAN)
    _, ran = (
        run_as_written(user, line) for line in blocks("docs/guides/port.md", "sh")[0].splitlines()
    )
    assert (ran.status, "conforms with limits" in ran.printed) == (0, True)
    left = {clause for clause, result in ran.results.items() if result["status"] != "pass"}
    assert {each for each in left if each.startswith("gdn.scan.")} == {
        "gdn.scan.gradients",
        "gdn.scan.training",
        "gdn.scan.views",
    }


def test_a_wrong_scan_is_shrunk_and_replayed(user):
    write(user, "gdn.scan", SCAN.replace("sum / sqrtf(K)", "token % T < 3 ? sum / sqrtf(K) : 0"))
    ran = grade(user, *only(OUTPUT, STATE))
    assert ran.statuses(OUTPUT, STATE) == ["fail", "pass"]
    assert ran.results[OUTPUT]["counterexample"]["inputs"]["q"].startswith("[1,4,1,")
    replay = ("replay", f"out/cases/{OUTPUT}.safetensors", "--command=./adapter")
    assert user.run(*replay).status == 1
    fill(edits=[("token % T < 3", "true")])
    build()
    assert user.run(*replay).status == 0


def test_a_crash_is_one_clauses_error_and_the_guide_finds_its_line(user):
    crash = 'if (T > 40) { puts("last words"); *(volatile int *)8 = 0; }\n'
    write(user, "gdn.scan", crash + SCAN)
    ran = grade(user, *only(OUTPUT, "gdn.scan.scale"))
    assert ran.statuses(OUTPUT, "gdn.scan.scale") == ["error", "pass"]
    assert "Segmentation fault" in ran.printed
    assert "last words" in ran.printed
    _, ran = (
        run_as_written(user, line) for line in blocks("docs/guides/port.md", "sh")[1].splitlines()
    )
    assert ran.status == 1
    assert re.search(r"in gdn_scan \S*adapter\.c:\d+", Path("sanitizer.log").read_text())


def test_a_written_input_and_an_unwritten_result_fail_and_printing_does_not(user):
    faults = 'puts("hello"); ((float *)state)[0] += 1; '
    write(user, "gdn.scan", SCAN.replace("out[at", "if (at) out[at") + faults)
    ran = grade(user, *only(OUTPUT))
    assert ran.statuses(OUTPUT) == ["fail"]
    assert "nan" in ran.printed.lower()
    fill(edits=[("if (at) ", "")])
    build("-O1")
    ran = grade(user, *only(OUTPUT, UNCHANGED))
    assert ran.statuses(OUTPUT, UNCHANGED) == ["pass", "fail"]


HEAD_NORM = """
    for (int64_t row = 0; row < B * 8 * T; row++) head_norm(read + row * 48, out + row * 48);
}
static void backward(void) {
    const float *read = sc_floats(sc_arg(0)), *d_out = sc_cotangent(0);
    float *d_read = sc_gradient(sc_arg(0));
    for (int64_t at = 0; at < sc_size(sc_arg(0), 0) * 8 * sc_size(sc_arg(0), 2) * 48; at += 48) {
        float out[48], mean = 0, rms = head_norm(read + at, out);
        for (int i = 0; i < 48; i++) mean += d_out[at + i] * out[i] / 48;
        for (int i = 0; i < 48; i++) d_read[at + i] = (d_out[at + i] - out[i] * mean) / rms;
    }
"""
KERNEL = """
#include <cmath>
extern "C" float head_norm(const float *read, float *out) {
    float mean = 0;
    for (int i = 0; i < 48; i++) mean += read[i] * read[i] / 48;
    const float rms = std::sqrt(mean + 1e-5f);
    for (int i = 0; i < 48; i++) out[i] = read[i] / rms;
    return rms;
}
"""


@pytest.mark.parametrize(("term", "status"), [("out[i] * mean", "pass"), ("mean", "fail")])
def test_the_backward_function_of_a_cpp_kernel_is_graded(user, term, status):
    user.write("kernel.cpp", KERNEL)
    subprocess.run(["c++", "-O1", "-c", "kernel.cpp"], check=True)
    edits = [
        ("#pragma", "float head_norm(const float *, float *);\n#pragma"),
        (".run =", ".backward = backward, .run ="),
        ("out[i] * mean", term),
    ]
    write(user, "thretnet.head_norm", HEAD_NORM, edits=edits, flags=("kernel.o", *SANITIZED))
    clause = "thretnet.head-norm.gradient"
    assert grade(user, *only(clause)).statuses(clause) == [status]


# A spec with every kind of value, under names and meanings that C would trip on.
ODD = """\
import numpy as np
from hypothesis import strategies as st

import seqconform as sc

def value(name, kind, shape=""):
    return sc.Value(name=name, kind=kind, shape=shape.split(), meaning="*/ /* ??/")

KINDS = sc.Operation(
    name="odd.all-kinds",
    summary="A comment ends with */",
    inputs=(
        value("int", "int", "N+1"), value("N", "bool", "N"), value("sc_arg", "float"),
        value("2 words", "plain"), value("default", "arrays"),
    ),
    outputs=(
        value("N", "bool", "N"), value("int", "int", "N+1"), value("free", "float"),
        value("echo", "plain"), value("default", "arrays"),
    ),
)
STATE = value("state", "opaque")
MODEL = sc.Operation(
    name="odd.model",
    summary="A weighted count.",
    inputs=(value("config", "plain"), value("weights", "arrays")),
    outputs=(value("model", "opaque"),),
    methods=(
        sc.Method(name="start", summary="", inputs=(), outputs=(STATE,)),
        sc.Method(
            name="add", summary="", inputs=(STATE,), outputs=(value("sum", "plain"), STATE)
        ),
        sc.Method(name="spare", summary="", inputs=(), outputs=(STATE,), optional=True),
    ),
)
rule = sc.Section("odd", "The rule")
SPEC = sc.Spec(
    name="odd",
    title="Odd",
    operations=(KINDS, MODEL),
    clauses=(rule.stated("kinds.echo", "Echo.", KINDS), rule.stated("model.sum", "Sum.", MODEL)),
)
sizes = st.fixed_dictionaries({"n": st.integers(1, 5)})

@sc.check("odd.kinds.echo", sizes)
def echo(trial, n):
    ints, flags, x = np.arange(n + 1) + 2**40, np.arange(n) % 2 == 0, np.array(n, np.float32)
    plain = {"é\\n\\"😀": [None, 2**62 + n, -2.5e-3, True, "←"]}
    got = trial.call(KINDS, ints, flags, x, plain, {"w.1": np.ones(2, np.float32)})
    for actual, expected in zip(got, (flags, ints, x)):
        trial.require(np.array_equal(actual, expected), f"{actual} is not {expected}")
    trial.require(got[3] == [2**62 + n, -2.5e-3, 1, "←"], f"{got[3]} came back")
    trial.require(got[4]['"w.1"'].tolist() == [2, 2], f"{got[4]} came back")

@sc.check("odd.model.sum", sizes)
def total(trial, n):
    models = [trial.model({"by": by}, {"w": np.full(1, n, np.float32)}) for by in (2, 3)]
    for by, model in zip((2, 3), models):
        _, once = model.call("add", model.call("start"))
        sums = [model.call("add", once)[0] for _ in range(2)]
        trial.require(sums == [2 * by * n] * 2, f"the sums are {sums}")
"""
ODD_BODIES = (
    r"""
    memcpy(N_out, N, N_), memcpy(int_out, int_, 8 * (N_ + 1)), *free_ = *x_sc_arg;
    const sc_value *list = sc_get(x_2_words, "é\n\"😀");
    sc_print(echo, "[%lld, %g, ", (long long)sc_int(sc_at(list, 1)), sc_number(sc_at(list, 2)));
    sc_print(echo, "%d, \"%s\"]", (int)sc_int(sc_at(list, 3)), sc_text(sc_at(list, 4)));
    const sc_value *last = sc_at(default_, sc_count(default_) - 1);
    float *twice = sc_new_like(sc_entry(default_out, "\"%s\"", sc_name(last)), last);
    for (int i = 0; i < 2; i++) twice[i] = 2 * sc_floats(sc_get(default_, "w.%d", 1))[i];
    """,
    "sc_set_object(model, malloc(1), release);",
    "sc_set_object(state, calloc(1, sizeof(float)), release);",
    """
    float *next = sc_has(config, "in_place") ? state : malloc(sizeof *next);
    *next = *(float *)state + sc_int(sc_get(config, "by")) * *sc_floats(sc_get(weights, "w"));
    sc_print(sum, "%g", *next), sc_set_object(state_out, next, release);
    """,
)


@pytest.fixture
def odd(user):
    user.write("odd.py", ODD)
    ran = user.run("init", "odd.all-kinds", "odd.model", "--language=c", "--spec=odd.py")
    assert ran.status == 0
    source = Path("adapter.c").read_text("utf-8")
    edits = [
        ("#pragma", 'static void release(void *it) { puts("freed"), free(it); }\n#pragma'),
        (re.search(r"/\* Optional.*?\n}\n", source, re.DOTALL)[0], ""),
        (re.search(r'.*"spare".*\n', source)[0], ""),
    ]
    fill(*ODD_BODIES, edits=edits)
    build(*SANITIZED)


def test_a_plug_ins_values_and_model_cross_intact(user, odd):
    ran = grade(user, "--spec=odd.py")
    assert ran.statuses("odd.kinds.echo", "odd.model.sum") == ["pass", "pass"], ran.printed


def converse(*requests):
    """The program's replies and what it printed. Every request's data is one float, 1.5."""
    texts = [json.dumps(each).encode() for each in requests]
    sent = b"".join(b"seqconform 1 %d 4\n%s%s" % (len(t), t, struct.pack("<f", 1.5)) for t in texts)
    ran = subprocess.run("./adapter", input=sent, capture_output=True)
    assert ran.returncode == 0, ran.stderr.decode()  # the sanitizers fail it for a leak too
    replies = re.split(rb"seqconform 1 \d+ 0\n", ran.stdout)[1:]
    return [json.loads(each) for each in replies], ran.stderr.decode()


def test_objects_last_until_they_are_dropped_and_nothing_leaks(odd):
    def call(name, owner, arguments, *outputs):
        request = {"action": "call", "name": name, "owner": owner, "arguments": arguments}
        return request | {"outputs": [each.split() for each in outputs]}

    model, state, dropped = ({"$handle": number} for number in range(3))
    weights = {"w": {"$array": 0, "dtype": "float32", "shape": [1]}}
    add = ("sum plain", "state opaque")
    replies, printed = converse(
        {"action": "load", "dtype": "float32", "device": "cuda"},
        call("odd.model", None, [{"by": 2, "in_place": True}, weights], "model opaque"),
        *[call("start", model, [], "state opaque")] * 2,
        call("add", model, [state], *add),
        {"action": "keep", "handles": [model, state]},
        call("add", model, [state], *add),
        call("add", model, [dropped], *add),
    )
    assert "cuda" in replies[0]["declined"]
    assert replies[1]["methods"] == ["start", "add"]
    assert [replies[at]["results"] for at in (4, 6)] == [[3, state], [6, state]]
    assert replies[7] == {"raised": "there is no object 2"}
    assert printed.split() == ["freed"] * 3


def test_init_keeps_its_own_header_and_overwrites_nothing(user):
    init = ("init", "gdn.scan", "--language=c")
    assert user.call(*init).status == 0
    mine = user.write("adapter.c", "mine")
    assert (user.call(*init).status, mine.read_text()) == (2, "mine")
    assert user.call(*init, "--out=second.c").status == 0
    header = user.write("seqconform.h", "mine")
    ran = user.call(*init, "--out=third.c")
    assert (ran.status, "differs" in ran.printed, header.read_text()) == (2, True, "mine")
    assert not Path("third.c").exists()


@pytest.mark.parametrize("option", ["--framework=jax", "--out=seqconform.h"])
def test_init_refuses_what_does_not_fit_c(user, option):
    assert user.call("init", "gdn.scan", "--language=c", option).status == 2
    assert not list(user.folder.iterdir())
