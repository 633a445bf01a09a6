"""What a kernel's author sees."""

import pytest

from tests.user import only

KERNEL = """\
import numpy as np

def scan(q, k, v, log_decay, beta, state):
    given, scale = (q, k, v, log_decay, beta, state), q.shape[3] ** -0.5
    heads, out = np.arange(v.shape[2]) // (v.shape[2] // k.shape[2]), np.empty_like(v)
    # before
    q, k, v = (x.astype("f") for x in (q[:, :, heads], k[:, :, heads], v))
    for t in range(q.shape[1]):
        state = np.exp(log_decay[:, t, :, None, None]) * state
        error = v[:, t, :, None] - k[:, t, :, None] @ state
        state = state + k[:, t, :, :, None] * (beta[:, t, :, None, None] * error)
        # each token
        out[:, t] = scale * (q[:, t, :, None] @ state)[:, :, 0]
    # after
    return out, state

FRAMEWORK, OPERATIONS = "numpy", {"gdn.scan": scan}
"""


def red(ran):
    return [
        n for n, each in ran.results.items() if each["status"] == "fail" and not each["echo_of"]
    ]


@pytest.mark.parametrize(
    ("line", "clause", "note"),
    [
        ("heads = np.arange(v.shape[2]) % k.shape[2]", "grouped-heads", "uses key head g % H"),
        ("scale = 0.125 if q.shape[3] == 128 else scale", "scale", ""),
        ("log_decay = np.maximum(log_decay, -20)", "strong-decay", ""),
        ("beta = np.minimum(beta, 1)", "large-beta", ""),
    ],
)
@pytest.mark.slow
def test_one_fault_makes_one_red_clause(user, line, clause, note):
    ran = user.grade(KERNEL.replace("# before", line))
    assert (ran.statuses(f"gdn.scan.{clause}"), len(red(ran))) == (["fail"], 1)
    assert note in ran.printed


@pytest.mark.slow
def test_in_a_16_bit_run_the_gates_and_the_state_stay_float32(user):
    checks = (
        "assert [x.itemsize for x in given] == [2, 2, 2, 4, 4, 4]; "
        "assert not state.any() or state.size < 9 or (state != state.astype('e')).any()"
    )
    ran = user.grade(KERNEL.replace("# before", checks), "--dtype=float16", "--profile=quick")
    assert ran.status == 0

    options = ("--dtype=float16", *only("gdn.scan.long-memory"))
    carried = KERNEL.replace("# each token", "state = state.astype('e').astype('f')")
    assert red(user.grade(carried, *options)) == ["gdn.scan.long-memory"]
    returned = user.grade(KERNEL.replace("# after", "state = state.astype('e')"), *options)
    assert "state has dtype float16, not float32" in returned.printed


def test_tied_axes_are_only_ever_equal(user):
    source = KERNEL.replace("# before", "assert q.shape == v.shape")
    source += 'SUPPORTS = {"gdn.scan": {"G": "H", "V": "K", "K": [4, 8]}}'
    ran = user.grade(source, "--strict", "--profile=quick")
    assert ran.status == 0
    unpassed = {
        n for n, each in ran.results.items() if each["seconds"] and each["status"] != "pass"
    }
    assert unpassed == {"gdn.scan.grouped-heads", "gdn.scan.gradients", "gdn.scan.training"}
    assert "K 4, 8 only; T 1 to" in ran.printed
    assert "V = K only" in ran.printed


@pytest.mark.parametrize("ties", ['{"G": "X"}', '{"G": "G"}', '{"G": "H", "H": "K"}'])
def test_an_axis_is_tied_only_to_a_free_one(user, ties):
    ran = user.grade(f'{KERNEL}SUPPORTS = {{"gdn.scan": {ties}}}')
    assert (ran.status, "or the axis that it equals (B, T" in ran.printed) == (2, True)
