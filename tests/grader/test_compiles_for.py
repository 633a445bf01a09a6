"""Code that compiles for each shape gets a whole verdict from a dozen, and time to compile."""

import pytest

from seqconform.conformance.adapters.adapter import Adapter
from seqconform.conformance.core.errors import CannotGrade
from seqconform.conformance.core.plan import Plan
from tests.gdn.test_grading import KERNEL
from tests.user import OUTPUT, only, scan_adapter

NOTE_SHAPE = "print(k.shape[2], v.shape[2], *state.shape[2:], file=open('shapes', 'a'))"
PER_SHAPE = KERNEL.replace("# before", NOTE_SHAPE) + (
    "GRADIENTS, COMPILES_FOR = False, {'gdn.scan': ['H', 'G', 'K', 'V']}\n"
)


def shapes_sent(user):
    lines = (user.folder / "shapes").read_text().splitlines()
    return {tuple(map(int, line.split())) for line in lines}


@pytest.mark.slow
def test_a_whole_verdict_and_a_shrunk_failure_come_from_one_dozen(user):
    ran = user.grade(PER_SHAPE, "--profile=quick")
    graded = [n for n in ran.results if n.startswith("gdn.scan.")]
    graded = [n for n in graded if not n.endswith(("gradients", "training"))]
    assert (ran.status, set(ran.statuses(*graded))) == (0, {"pass"})
    dozen = shapes_sent(user)
    assert (16, 32, 128, 128) in dozen  # a layer of Qwen3-Next
    assert any(1 < h < g for h, g, _, _ in dozen) and any(h == g for h, g, _, _ in dozen)
    assert any(k % 2 and v % 2 and k != v for _, _, k, v in dozen)
    assert {64, 96, 128, 256} <= {k for _, _, k, _ in dozen}
    assert f"COMPILES_FOR kept (H, G, K, V) to {len(dozen)} shapes: (1, 1, " in ran.printed

    assert "on a few shapes" in (ran.out / "badge.svg").read_text("utf-8")

    wrong = PER_SHAPE.replace("# after", "out[:, 2:, -1] *= 1.01")
    ran = user.grade(wrong, "--seed=1", "--profile=quick", *only("gdn.scan.grouped-heads"))
    assert (ran.status, len(shapes_sent(user)) <= 12) == (1, True)  # in both runs together


def test_the_dozen_lie_within_supports(user):
    declared = (
        "SUPPORTS = {'prizma.delta_scan': {'K': [4, 8, 12], 'V': [2, 6, 10], 'T': range(1, 70)}}\n"
        "COMPILES_FOR = {'prizma.delta_scan': ['H', 'K', 'V']}"
    )
    note = "print(q.shape[1], q.shape[3], v.shape[3], file=open('shapes', 'a'))"
    ran = user.grade(scan_adapter(note) + declared, *only(OUTPUT, "prizma.delta-scan.sizes"))
    heads, keys, values = map(set, zip(*shapes_sent(user), strict=True))
    assert (ran.status, len(shapes_sent(user))) == (0, 12)
    assert (keys, values, max(heads) > 64) == ({4, 8, 12}, {2, 6, 10}, True)


@pytest.mark.parametrize(
    ("when", "seconds", "message"),
    [("not calls", 1, ""), ("calls", 1, "within 0.4 s"), ("True", 600, "within 4 s")],
    ids=["it compiles", "it is slow later", "it hangs at once"],
)
def test_only_a_first_call_has_ten_timeouts(user, when, seconds, message):
    source = scan_adapter(f"time.sleep({seconds} if {when} else 0); calls.append(1)")
    source += "calls, COMPILES_FOR = [], {'prizma.delta_scan': []}"
    ran = user.grade(source, "--timeout=0.4", "--profile=quick", *only(OUTPUT))
    assert ran.statuses(OUTPUT) == ["error" if message else "pass"]
    assert message in ran.results[OUTPUT]["message"]


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ("COMPILES_FOR = {'gdn.scan': ['D']}", "it can name B, T, H, K, G, V"),
        ("COMPILES_FOR = {'gdn.scn': ['K']}", "did you mean gdn.scan"),
        ("COMPILES_FOR = {'gdn.scan': 'K V'}", "must be a dict like"),
        ("COMPILE_FOR = {'gdn.scan': ['K']}", "did you mean COMPILES_FOR"),
    ],
)
def test_a_wrong_declaration_is_refused(user, declared, message):
    user.write("adapter.py", KERNEL + declared)
    with pytest.raises(CannotGrade, match=message):
        Adapter(Plan(target="adapter.py"))
