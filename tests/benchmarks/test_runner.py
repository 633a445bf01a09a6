"""The benchmark's logic, on fake contenders and a clock that only they advance."""

import json
import math
from dataclasses import replace

import pytest
import torch
from torch.nn import functional as F
from typer.testing import CliRunner

from benchmarks import __main__ as cli
from benchmarks import floors, scaling
from benchmarks.case import Case, Contender, Target
from benchmarks.runner import relative_error, run_case
from benchmarks.timing import Entry, Stopwatch

CPU = torch.device("cpu")
RIGHT = {"out": torch.tensor([1.0, -1.0])}


class World:
    def __init__(self):
        self.now, self.threads, self.calls = 0.0, 1, []
        self.watch = Stopwatch(CPU, (1, 2), rounds=3, turn=0, clock=lambda: self.now)

    def work(self, name, seconds, outputs=RIGHT):
        """`seconds` may be a dict by thread count. The preparation is slow, and must not count."""

        def timed():
            self.calls.append(name)
            self.now += seconds[self.threads] if isinstance(seconds, dict) else seconds
            return outputs

        def prepare():
            self.now += 1000
            return timed

        return prepare

    def contender(self, name, seconds, outputs=RIGHT):
        return Contender(name, {"only": self.work(name, seconds, outputs)})

    def case(self, *peers, target=None):
        ours = [self.contender("compiled", 2), self.contender("reference", 20)]
        return Case("A title", [*ours, *peers], self.contender("floor", 1, None), target)


@pytest.fixture
def world(monkeypatch):
    world = World()
    monkeypatch.setattr(torch, "set_num_threads", lambda count: setattr(world, "threads", count))
    monkeypatch.setattr(Stopwatch, "peak_bytes", lambda self, entry: 2**20)
    return world


def test_a_peer_gets_its_best_setting_and_thread_count(world):
    settings = {"slow": world.work("", {1: 9, 2: 9}), "fast": world.work("", {1: 4, 2: 6})}
    entry = world.watch.tune(Contender("peer", settings))
    assert (entry.setting, entry.threads) == ("fast", 1)


def test_a_slow_first_call_does_not_count_against_a_setting(world):
    calls = iter([world.work("", 500)] + [world.work("", 1)] * 9)
    settings = {"steady": world.work("", 2), "compiles": lambda: next(calls)()}
    assert world.watch.tune(Contender("peer", settings)).setting == "compiles"


def test_contenders_take_turns_in_rotating_order(world):
    samples = world.watch.interleave({who: Entry("", world.work(who, 3), 1) for who in "abc"})
    assert "".join(world.calls) == "abcbcacab"
    assert samples == {who: [3, 3, 3] for who in "abc"}


@pytest.mark.parametrize(
    ("target", "peer", "verdict"),
    [
        (Target(10, ("reference",)), "reference", "met"),
        (Target(10.1, ("reference",)), "reference", "missed"),
        (Target(4, ("reference", "other")), "other", "missed"),
        (Target(1, ("reference", "authors")), None, "peer absent"),
        (None, None, "no target"),
    ],
)
def test_a_target_is_judged_against_the_fastest_of_its_peers(world, target, peer, verdict):
    result = run_case("x", world.case(world.contender("other", 6), target=target), world.watch)
    assert (result.peer, result.verdict) == (peer, verdict)


def test_decoding_is_reported_per_token(world):
    result = run_case("x", replace(world.case(), steps=4), world.watch)
    figures = {each.name: (each.seconds.median, each.ratio.median) for each in result.timings}
    assert figures == {"compiled": (0.5, 1), "reference": (5, 10), "floor": (0.25, 0.5)}


@pytest.mark.parametrize(
    "outputs",
    [
        {"out": torch.tensor([1.0, -1.002])},
        {"out": torch.tensor([1.0, math.nan])},
        {"out": torch.tensor([[1.0, -1.0]])},
        {},
    ],
)
def test_a_disagreement_overrides_the_verdict(world, outputs):
    case = world.case(world.contender("wrong", 9, outputs), target=Target(1, ("reference",)))
    result = run_case("x", case, world.watch)
    assert result.verdict == "outputs disagree"
    (message,) = result.disagreements
    assert "wrong's out" in message


def test_zeros_agree_only_with_zeros():
    assert relative_error(torch.zeros(2), torch.zeros(2)) == 0
    assert relative_error(torch.ones(2), torch.zeros(2)) > 1


@pytest.mark.parametrize(("seconds", "verdict"), [(24, "met"), (25, "missed")])
def test_growth_is_held_to_its_limit(world, seconds, verdict):
    pair = world.work("", 2), world.work("", seconds)
    time, memory = scaling.growth("x", "forward", pair, 12, world.watch, memory=True)
    assert (time.measured, time.verdict, memory.measured) == (seconds / 2, verdict, 1)


def test_the_floor_lists_each_dense_layer_and_counts_a_weight_once():
    weight = torch.nn.Parameter(torch.ones(5, 3))
    with floors.DenseLayers() as dense:
        F.linear(torch.ones(2, 4, 3), weight)
        F.linear(torch.ones(3), weight)
    assert dense.products == [(8, 3, 5), (1, 3, 5)]
    assert sum(dense.weights.values()) == 15
    assert floors.with_gradients(dense.products[:1]) == [(8, 3, 5), (8, 5, 3), (5, 8, 3)]


def test_peak_memory_is_what_the_call_adds():
    size = 64 * 2**20
    torch.ones(size)  # an earlier, higher peak must not show
    entry = Entry("", lambda: lambda: torch.ones(size // 4).sum(), torch.get_num_threads())
    peak = Stopwatch(CPU, (1,)).peak_bytes(entry)
    if peak is None:
        pytest.skip("needs Linux with glibc")
    assert peak == pytest.approx(size, rel=0.1)


@pytest.fixture
def run(world, monkeypatch, tmp_path):
    wrong = world.contender("wrong", 1, {"out": torch.zeros(2)})
    cases = {
        "a.slow": lambda setup: world.case(target=Target(99, ("reference",))),
        "b.wrong": lambda setup: world.case(wrong),
    }
    monkeypatch.setattr(cli, "CASES", cases)
    monkeypatch.setattr(cli, "CLAIMS", {})
    monkeypatch.setattr(cli, "GRADER_CLAIMS", {})
    monkeypatch.setattr(cli, "Stopwatch", lambda *arguments: world.watch)
    monkeypatch.setattr(cli, "_versions", lambda setup: {"torch": "0"})
    monkeypatch.setenv("PRIZMA_CHECKOUT", "")
    return lambda *options: CliRunner().invoke(cli.app, ["--out", str(tmp_path), *options])


def test_a_missed_target_is_reported_and_does_not_fail_the_run(run, tmp_path):
    assert run("--only", "a.*").exit_code == 0
    (case,) = json.loads((tmp_path / "bench.json").read_text())["cases"]
    assert (case["name"], case["verdict"]) == ("a.slow", "missed")
    markdown = (tmp_path / "bench.md").read_text(encoding="utf-8")
    (row,) = (line for line in markdown.splitlines() if "A title" in line)
    cells = [cell.strip() for cell in row.split("|")[2:-1]]
    assert cells == ["2,000", "1,000", "reference", "20,000", "10× (10 to 10)", "99×", "missed"]


@pytest.mark.parametrize(("limit", "verdict"), [(2, "met"), (1.9, "missed")])
def test_a_case_is_held_to_a_multiple_of_its_floor(run, tmp_path, monkeypatch, limit, verdict):
    monkeypatch.setitem(cli.FLOOR_LIMITS, "a.slow", limit)
    assert run("--only", "a.*").exit_code == 0
    (claim,) = json.loads((tmp_path / "bench.json").read_text())["claims"]
    assert (claim["name"], claim["measured"], claim["verdict"]) == ("a.slow", 2, verdict)


def test_an_absent_peer_is_named(run, monkeypatch):
    monkeypatch.setitem(cli.runtimes.PACKAGES, "ggml", ("torch", "a-package-that-is-absent"))
    monkeypatch.setitem(cli.runtimes.PACKAGES, "onnxruntime", ("torch",))
    assert "Absent peers: authors, ggml." in run("--only", "a.*").output


def test_a_disagreement_fails_the_run(run, tmp_path):
    assert run().exit_code == 1
    assert "wrong's out is off" in (tmp_path / "bench.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--only", "c*"], "a.slow, b.wrong"), (["--authors", "nowhere"], "seq/prizma_seq.py")],
)
def test_a_bad_option_is_explained(run, options, message):
    result = run(*options)
    assert result.exit_code == 2
    assert message in result.output
