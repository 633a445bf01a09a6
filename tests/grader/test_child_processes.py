"""The processes that an adapter starts count towards its memory, and end with the run."""

import signal

import pytest

from seqconform.conformance.adapters.adapter import Adapter
from seqconform.conformance.core.errors import Broke, OutOfMemory
from seqconform.conformance.core.plan import Plan
from tests.grader.test_broken_adapters import still_running, wait_for
from tests.user import CAUSAL, only, scan_adapter

HELPERS = """
def note(pid):
    with open("pids", "a") as file:
        print(pid, file=file)

def daemon(work=list):
    '''Returns once `work` is done in a grandchild that has left our session and lost its parent.'''
    done, tell = os.pipe()
    if not (child := os.fork()):
        os.setsid()
        if not os.fork():
            note(os.getpid()); kept = work(); os.write(tell, b"."); time.sleep(120)
        os._exit(0)
    os.waitpid(child, 0); os.read(done, 1)

def children():
    for alone in (False, True):
        note(subprocess.Popen(["sleep", "120"], start_new_session=alone).pid)
    daemon()
"""


def call(user, body, **options):
    """Run `body` in a worker, and close it."""
    operation = (
        f"\ndef run():\n    {body}\n    return 'done'\nOPERATIONS['prizma.delta_scan'] = run"
    )
    user.write("adapter.py", scan_adapter() + HELPERS + operation)
    adapter = Adapter(Plan(target="adapter.py", timeout=60, **options))
    try:
        request = {"name": "prizma.delta_scan", "arguments": [], "outputs": [["it", "plain"]]}
        return adapter.ask("it", "call", owner=None, **request).results
    finally:
        adapter.close()


def test_children_end_with_the_worker(user):
    assert call(user, "children()") == ["done"]
    assert not still_running(user)


@pytest.mark.parametrize(
    ("end", "cause"),
    [
        ("ctypes.string_at(0)", "Segmentation fault"),
        ("os._exit(3)", "exit status 3"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "signal 9"),
        ("os.killpg(0, signal.SIGTERM)", "signal 15"),
    ],
)
def test_children_do_not_outlive_a_crash(user, end, cause):
    with pytest.raises(Broke, match=cause):
        call(user, f"children(); {end}")
    assert not still_running(user)


@pytest.mark.parametrize(
    ("stop", "jobs"), [(signal.SIGTERM, 1), (signal.SIGKILL, 1), (signal.SIGKILL, 2)]
)
def test_children_end_when_the_grader_is_stopped(user, stop, jobs):
    user.write("adapter.py", scan_adapter("children(); open('up', 'w'); time.sleep(120)") + HELPERS)
    with user.start("grade", "adapter.py", f"--jobs={jobs}", *only(CAUSAL)) as process:
        wait_for((user.folder / "up").exists)
        assert len(still_running(user)) == 3
        process.send_signal(stop)
        wait_for(lambda: not still_running(user))


def test_children_that_each_fit_the_limit_exceed_it_together(user):
    body = "[daemon(lambda: np.ones(2**27, 'u1')) for _ in range(3)]; time.sleep(120)"
    with pytest.raises(OutOfMemory, match=r"0\.3 GiB"):
        call(user, body, max_memory_gib=0.3)
    assert not still_running(user)


def test_memory_that_forked_children_share_counts_once(user):
    body = "kept = np.ones(2**27, 'u1'); [daemon() for _ in range(5)]; time.sleep(1)"
    assert call(user, body, max_memory_gib=0.3) == ["done"]
