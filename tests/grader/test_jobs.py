"""A run takes the machine's cores, tells of a failure at once, and gives a serial run's results."""

import json
from types import SimpleNamespace

import pytest

from seqconform.conformance.adapters import machine
from seqconform.conformance.core.plan import OwnFiles, Plan
from seqconform.conformance.running import capacity
from seqconform.conformance.running.order import in_order, may_start_early
from seqconform.conformance.suites.catalog import Catalog
from tests.user import CAUSAL, OUTPUT, STATE, only, scan_adapter

GIB = 2**30
SIZES = "prizma.delta-scan.sizes"
# Each worker leaves its number, and holds its calls back until `{count}` have.
MEETING = """
open(f"worker-{{os.getpid()}}", "w").close()
for _ in range(600):
    if sum(name.startswith("worker-") for name in os.listdir()) >= {count}:
        break
    time.sleep(0.1)
"""


def workers(user):
    return len(list(user.folder.glob("worker-*")))


@pytest.fixture
def machine_of(monkeypatch):
    def pretend(cores, free):
        monkeypatch.setattr(machine, "cores", lambda: cores)
        monkeypatch.setattr(machine, "free_bytes", lambda: free * GIB)

    return pretend


def test_a_run_has_a_job_for_each_core(user, two_cores):
    if machine.free_bytes() < 9 * GIB:
        pytest.skip("it needs the memory for two jobs")
    ran = user.grade(scan_adapter(MEETING.format(count=2)), "--profile=quick", *only(OUTPUT, STATE))
    assert (ran.status, workers(user)) == (0, 2)


@pytest.mark.parametrize(
    ("cores", "free", "options", "jobs"),
    [
        (4, 64, {}, 4),
        (64, 512, {}, 8),
        (4, 9, {}, 2),
        (4, 1, {}, 1),
        (4, 64, {"clauses": (OUTPUT,)}, 1),
        (4, 64, {"device": "cuda"}, 1),
        (4, 64, {"command": True}, 1),
        (4, 64, {"own": OwnFiles(spec="prizma", weights="w.pt")}, 1),
    ],
)
def test_the_default_is_within_the_machine(machine_of, cores, free, options, jobs):
    machine_of(cores, free)
    assert capacity.most_jobs(Catalog(), Plan(target="", **options), None) == jobs


@pytest.mark.parametrize(
    ("loaded", "compiles", "chosen", "jobs"),
    [
        (0.3, {}, False, 4),
        (3, {}, False, 2),
        (14, {}, False, 1),
        (14, {}, True, 4),
        (0.3, {"a": ()}, False, 1),
    ],
)
def test_a_large_or_compiling_adapter_gets_fewer_jobs(machine_of, loaded, compiles, chosen, jobs):
    machine_of(4, 24)
    plan = Plan(target="", jobs=4, jobs_chosen=chosen)
    adapter = SimpleNamespace(plan=plan, compiles_for=compiles, resident_bytes=int(loaded * GIB))
    assert capacity.jobs_for(adapter) == jobs


@pytest.mark.parametrize(
    "files",
    [
        {"cpu.max": "50000 100000\n", "memory.max": "4096\n"},
        {
            "cpu/cpu.cfs_quota_us": "100000\n",
            "cpu/cpu.cfs_period_us": "100000\n",
            "memory/memory.limit_in_bytes": "4096\n",
        },
    ],
)
def test_a_containers_limits_count(user, two_cores, monkeypatch, files):
    monkeypatch.setattr(machine, "_CGROUP", user.folder)
    user.write("cpu.max", "max 100000\n")
    assert machine.cores() == 2
    for name, text in files.items():
        user.write(name, text)
    assert (machine.cores(), machine.free_bytes()) == (1, 4096)


def test_a_job_that_cannot_load_leaves_its_clauses_to_the_others(user):
    source = scan_adapter(MEETING.format(count=2)) + (
        "\nif os.path.exists('first'):\n    open('worker-refused', 'w')\n    sys.exit('in use')"
        "\nopen('first', 'w')"
    )
    ran = user.grade(source, "--jobs=2", "--profile=quick", *only(OUTPUT, STATE))
    assert (ran.status, ran.statuses(OUTPUT, STATE)) == (0, ["pass", "pass"])
    assert "in use" not in ran.printed


def test_a_job_that_is_killed_fails_the_run(user):
    kill = "import psutil; psutil.Process().parent().parent().kill(); time.sleep(60)"
    body = f"{MEETING.format(count=2)}\nif SECOND:\n    {kill}"
    source = scan_adapter(body) + "\nSECOND = os.path.exists('first'); open('first', 'w')"
    ran = user.grade(source, "--jobs=2", "--profile=quick", *only(OUTPUT, STATE))
    assert (ran.status, sorted(ran.statuses(OUTPUT, STATE))) == (1, ["error", "pass"])
    assert "ended before it answered" in ran.printed


def test_size_cases_keep_two_threads_when_jobs_fill_the_cores(user, two_cores):
    source = """
import json, torch
from seqconform.impls.reference import OPERATIONS as RIGHT

def conv(x, *others):
    print(json.dumps([max(x.shape) > 64, torch.get_num_threads()]), file=open("seen", "a"))
    return RIGHT["prizma.causal_conv"](x, *others)

FRAMEWORK, OPERATIONS = "torch", {"prizma.causal_conv": conv}
"""
    clauses = only("prizma.conv.sizes", "prizma.conv.views")
    assert user.grade(source, "--jobs=2", "--profile=quick", *clauses).status == 0
    seen = {tuple(json.loads(line)) for line in (user.folder / "seen").read_text().splitlines()}
    assert seen >= {(False, 1), (True, 2)} and (True, 1) not in seen


def test_a_failure_is_shown_before_the_run_goes_on(user):
    user.write(
        "adapter.py", scan_adapter("state = 1.01 * state\nif q.shape[2] > 1100: time.sleep(600)")
    )
    with user.start("grade", "adapter.py", "--out=out", *only(STATE, SIZES)) as process:
        lines = iter(process.stdout.readline, "")
        assert f"{STATE} FAIL: state is off by" in next(lines)
        assert any("smallest input found" in line for line in lines)
        process.terminate()
        assert f"FAIL {STATE}" not in process.stdout.read()


def test_exit_first_does_not_wait_for_another_jobs_call(user):
    body = f"{MEETING.format(count=2)}\nif not SECOND:\n    time.sleep(600)\nraise ValueError"
    source = scan_adapter(body) + "\nSECOND = os.path.exists('first'); open('first', 'w')"
    ran = user.grade(source, "-x", "--jobs=2", "--timeout=500", *only(OUTPUT, STATE, CAUSAL))
    assert ran.statuses(OUTPUT, STATE, CAUSAL) == ["not_offered", "error", "not_offered"]
    assert (ran.status, ran.report["complete"]) == (1, True)


def test_the_plainest_clauses_come_first_and_the_long_ones_last():
    clauses = [SIZES, "prizma.model.sizes", CAUSAL, "prizma.model.output", OUTPUT]
    assert in_order(Catalog(), clauses) == [OUTPUT, clauses[3], CAUSAL, clauses[1], SIZES]


def test_only_a_kernels_long_clauses_start_ahead_of_their_turn():
    clauses, catalog = [SIZES, "prizma.model.sizes", "prizma.serving.select", OUTPUT], Catalog()
    assert [each for each in clauses if may_start_early(catalog, each)] == [SIZES]
