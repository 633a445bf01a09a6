"""What `reference` and `compiled` do with calls that the conformance suite never makes."""

import pytest
import torch

from seqconform.impls import compiled, reference
from seqconform.impls.reference.gdn.layouts import packed


@pytest.fixture(params=[reference, compiled], ids=["reference", "compiled"])
def operations(request):
    return request.param.OPERATIONS


def draw(*tokens, states, H=2, G=4, K=5, V=3):
    torch.manual_seed(0)
    q, k = torch.nn.functional.normalize(torch.randn(2, *tokens, H, K), dim=-1)
    decay, beta = torch.rand(2, *tokens, G)
    return [q, k, torch.randn(*tokens, G, V), -decay, 2 * beta, torch.randn(states, G, K, V)]


@pytest.mark.parametrize(
    ("offsets", "error", "message"),
    [
        ([1, 3, 6], ValueError, "from 0 to T=6, not 1 to 6"),
        ([0, 3, 5], ValueError, "from 0 to T=6, not 0 to 5"),
        ([0, 7, 6], ValueError, "never fall, but 6 follows 7"),
        ([0, 6], ValueError, r"offsets has shape \[2\]"),
        ([0.0, 3.0, 6.0], TypeError, "int64 or int32, not torch.float32"),
    ],
)
def test_bad_offsets_are_refused(operations, offsets, error, message):
    with pytest.raises(error, match=message):
        operations["gdn.packed_scan"](*draw(6, states=2), torch.tensor(offsets))


def test_value_heads_must_fill_their_groups(operations):
    with pytest.raises(ValueError, match="3 heads must be a multiple of k's 2"):
        operations["gdn.scan"](*draw(1, 6, states=1, G=3))


def test_a_state_in_prizmas_layout_is_refused(operations):
    *tokens, state = draw(1, 6, states=1)
    with pytest.raises(ValueError, match="transposed"):
        operations["gdn.scan"](*tokens, state.mT)


def test_no_tokens_give_a_copy_of_the_state(operations):
    *tokens, state = draw(2, 0, states=2)
    out, last = operations["gdn.scan"](*tokens, state)
    assert out.shape == (2, 0, 4, 3)
    assert torch.equal(last, state)
    assert last.data_ptr() != state.data_ptr()


def test_a_decay_of_zero_starts_afresh_with_finite_gradients(operations):
    inputs = draw(1, 9, states=1)
    inputs[3][:, 4] = -torch.inf
    *tokens, state = (x.requires_grad_() for x in inputs)
    out, last = operations["gdn.scan"](*inputs)
    afresh = operations["gdn.scan"](*(x[:, 4:] for x in tokens), torch.zeros_like(state))
    torch.testing.assert_close((out[:, 4:], last), afresh)
    assert all(x.isfinite().all() for x in torch.autograd.grad(out.sum() + last.sum(), inputs))


def test_autocast_changes_nothing(operations):
    inputs = draw(2, 9, states=2)
    with torch.autocast("cpu", torch.bfloat16):
        found = operations["gdn.scan"](*inputs)
    torch.testing.assert_close(found, operations["gdn.scan"](*inputs), rtol=0, atol=0)


def test_sequences_of_one_length_share_a_call():
    batches = []

    def scan(q, *others):
        if q.shape[1]:
            batches.append(len(q))
        return reference.OPERATIONS["gdn.scan"](q, *others)

    offsets = torch.tensor([0, *[1, 0, 2] * 100]).cumsum(0)
    packed(scan)(*draw(300, states=300), offsets)
    assert batches == [100, 100]


def draw_raw(*tokens, states):
    q, k, v, _, _, state = draw(*tokens, states=states)
    return [3 * q, 3 * k, v, *torch.randn(2, *tokens, 4), *torch.randn(2, 4), state]


def test_the_pool_is_updated_in_place(operations):
    *tokens, A_log, dt_bias, pool = draw_raw(5, states=3)
    before, slots, offsets = pool.clone(), torch.tensor([-1, 0]), torch.tensor([0, 2, 5])
    out, returned = operations["gdn.pooled_scan"](*tokens, A_log, dt_bias, pool, slots, offsets)
    alone = operations["gdn.fused_scan"](*(x[None, 2:] for x in tokens), A_log, dt_bias, before[:1])
    assert returned is pool
    torch.testing.assert_close((out[None, 2:], pool[:1]), alone)
    assert torch.equal(pool[1:], before[1:])


@pytest.mark.parametrize(
    ("slots", "error", "message"),
    [
        ([0, 3], ValueError, "from -1 to 2, not 3"),
        ([-2, 0], ValueError, "from -1 to 2, not -2"),
        ([1, 1], ValueError, "1 is given twice"),
        ([0.0, 1.0], TypeError, "int64 or int32, not torch.float32"),
    ],
)
def test_bad_slots_are_refused_with_the_pool_as_it_was(operations, slots, error, message):
    *others, pool = draw_raw(5, states=3)
    before = pool.clone()
    with pytest.raises(error, match=message):
        operations["gdn.pooled_scan"](*others, pool, torch.tensor(slots), torch.tensor([0, 2, 5]))
    assert torch.equal(pool, before)


@pytest.mark.parametrize(("a", "A_log"), [(3e38, 5.0), (0.0, 100.0), (3e38, 1e4)])
def test_an_overflowing_gate_starts_afresh_with_finite_gradients(operations, a, A_log):
    inputs = draw_raw(1, 3, states=1)
    inputs[3][:, 0], inputs[5][:] = a, A_log
    *others, state = (x.requires_grad_() for x in inputs)
    out, last = operations["gdn.fused_scan"](*inputs)
    afresh = operations["gdn.fused_scan"](*others, torch.zeros_like(state))
    torch.testing.assert_close((out, last), afresh)
    assert all(x.isfinite().all() for x in torch.autograd.grad(out.sum() + last.sum(), inputs))


def test_a_history_of_another_length_is_refused(operations):
    x, weight, bias = torch.ones(1, 5, 2), torch.ones(2, 4), torch.ones(2)
    with pytest.raises(ValueError, match="3 or 4 inputs, not 2"):
        operations["gdn.conv"](x, weight, bias, 1, torch.ones(1, 2, 2))


def test_kda_with_one_decay_for_all_channels_is_gdn():
    q, k, v, log_decay, beta, state = draw(2, 40, states=2)
    log_decay[:, 7], log_decay[:, 20] = -400, -torch.inf
    by_channel = log_decay[..., None].expand(-1, -1, -1, 5)
    torch.testing.assert_close(
        reference.OPERATIONS["kda.scan"](q, k, v, by_channel, beta, state),
        reference.OPERATIONS["gdn.scan"](q, k, v, log_decay, beta, state),
    )
