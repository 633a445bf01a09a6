"""An implementation that misbehaves gets a verdict with its cause, and harms nothing else."""

import contextlib
import signal
import time

import psutil
import pytest

from tests.user import CAUSAL, OUTPUT, STATE, only, scan_adapter

NOTE_PID = "open('pids', 'a').write(f'{os.getpid()}\\n')"
WINDOW = "prizma.window.output"  # graded after the scans
RIGHT_WINDOW = """
def attend(q, k, v, window):
    age = np.subtract.outer(*2 * [np.arange(q.shape[2])])
    scores = q @ k.swapaxes(2, 3) * q.shape[3] ** -0.5
    scores[..., (age < 0) | (age >= window)] = -np.inf
    weights = np.exp(scores - scores.max(3, keepdims=True))
    return weights / weights.sum(3, keepdims=True) @ v

OPERATIONS["prizma.window_attention"] = attend
"""


def wait_for(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.05)
    pytest.fail("it never happened")


def still_running(user):
    found = []
    for pid in (user.folder / "pids").read_text().split():
        with contextlib.suppress(psutil.NoSuchProcess):
            if psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE:
                found.append(pid)
    return found


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ("ctypes.string_at(0)", "error", "Segmentation fault"),
        ("os._exit(0)", "error", "exit status 0"),
        ("sys.exit(0)", "error", "SystemExit"),
        ("raise KeyboardInterrupt", "error", "KeyboardInterrupt"),
        ("time.sleep(600)", "error", "no answer within 2 s"),
        ("while True: print('x' * 999)", "error", "no answer within 2 s"),
        ("kept = np.ones(2**27); time.sleep(600)", "error", "GiB of memory"),
        ("return None", "fail", "returned None"),
        ("return out, None", "fail", "state is None"),
        ("return out[..., None], state", "fail", "shape"),
        ("return out.astype(float), state", "fail", "dtype float64"),
        ("return out * np.nan, state", "fail", "NaN"),
        ("return out.view(np.recarray), state", "fail", "not a plain"),
    ],
)
def test_the_cause_is_named_and_other_clauses_still_run(user, body, status, cause):
    source = scan_adapter(f"{NOTE_PID}\nprint('last words', file=sys.stderr)\n{body}")
    timeout = 60 if "GiB" in cause else 2
    options = (f"--timeout={timeout}", "--max-memory=0.5", "--profile=quick")
    ran = user.grade(source + RIGHT_WINDOW, *options, *only(OUTPUT, WINDOW))
    result = ran.results[OUTPUT]
    assert (ran.status, result["status"]) == (1, status)
    assert cause in result["message"]
    assert ("xxx" if "while" in body else "last words") in result["output"]
    assert len(result["output"]) < 20_000
    assert ran.statuses(WINDOW) == ["pass"]
    assert not still_running(user)


def test_the_worker_restarts_after_a_crash(user):
    body = "if not os.path.exists('crashed'):\n    open('crashed', 'w'); os.abort()"
    ran = user.grade(scan_adapter(body), "--profile=quick", *only(OUTPUT, STATE))
    assert ran.statuses(OUTPUT, STATE) == ["error", "pass"]


def test_a_hang_costs_a_few_timeouts_in_all(user):
    body = f"if q.shape[2] > 3:\n    {NOTE_PID}; time.sleep(600)"
    ran = user.grade(scan_adapter(body), "--timeout=1")
    assert ran.status == 1
    assert 1 <= len((user.folder / "pids").read_text().split()) <= 3
    assert 'adapter.py", line' in ran.results[OUTPUT]["output"]  # where it hung


def test_printing_and_reading_do_not_disturb_a_right_adapter(user):
    body = "os.write(1, b'\\xff{' * 100_000); print(sys.stdin.read())"
    ran = user.grade(scan_adapter(body), "--profile=quick", *only(OUTPUT))
    assert (ran.status, ran.statuses(OUTPUT)) == (0, ["pass"])
    assert len(ran.printed) < 2_000


def test_an_adapters_children_are_stopped(user):
    children = """
for alone in (False, True):
    child = subprocess.Popen(["sleep", "600"], start_new_session=alone)
    open("pids", "a").write(f"{child.pid}\\n")
"""
    assert user.grade(scan_adapter() + children, "--profile=quick", *only(CAUSAL)).status == 0
    assert not still_running(user)


def start_and_hang(user, *options):
    hang = f"OPERATIONS['prizma.window_attention'] = lambda *_: ({NOTE_PID}, time.sleep(600))"
    user.write("adapter.py", f"{scan_adapter()}\n{hang}")
    clauses = only(CAUSAL, WINDOW)
    process = user.start("grade", "adapter.py", "--out=out", *clauses, *options)
    wait_for(lambda: (user.folder / "pids").exists() and (user.folder / "pids").read_text())
    return process


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_keeps_what_was_finished(user, stop):
    # A shell's background job ignores SIGINT, and the run would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    process = start_and_hang(user)
    process.send_signal(stop)
    ran = user.finish(process)
    assert (ran.status, ran.report["complete"]) == (130, False)
    assert ran.statuses(CAUSAL, WINDOW) == ["pass", "error"]
    for name in ("report.md", "report.html", "badge.svg"):
        assert "incomplete" in (ran.out / name).read_text("utf-8")
    assert not still_running(user)


def test_an_interrupted_parallel_run_leaves_no_process(user):
    process = start_and_hang(user, "--jobs=2")
    process.send_signal(signal.SIGTERM)
    ran = user.finish(process)
    assert (ran.status, ran.report["complete"]) == (130, False)
    wait_for(lambda: not still_running(user))


def test_a_killed_run_keeps_the_last_report_but_not_as_its_own(user):
    assert user.grade(scan_adapter(), *only(CAUSAL)).status == 0
    process = start_and_hang(user)
    process.kill()
    ran = user.finish(process)
    assert ran.report["complete"] is True
    assert "<error" in (ran.out / "junit.xml").read_text("utf-8")
    assert '"complete": false' in (ran.out / "unfinished/report.json").read_text("utf-8")
    wait_for(lambda: not still_running(user))


def test_declining_hard_cases_earns_no_pass(user):
    body = "if q.shape[2] > 64:\n    raise NotImplementedError('too long')"
    ran = user.grade(scan_adapter(body), *only(OUTPUT))
    assert (ran.status, ran.statuses(OUTPUT)) == (1, ["not_offered"])
    assert ran.results[OUTPUT]["declined"] > 0
    assert "inconclusive" in (ran.out / "badge.svg").read_text("utf-8")
    assert "<failure" in (ran.out / "junit.xml").read_text("utf-8")
