"""A state means what its tensors say, and no state or shape leads a kernel outside its memory."""

import contextlib
import dataclasses
import pickle
import random
from operator import attrgetter

import pytest
import torch
from torch.testing._internal.two_tensor import TwoTensor

from seqconform.impls.compiled.layers import linear
from tests.compiled.models import MODELS, TOKENS, pair

REFUSALS = (ValueError, TypeError, IndexError, RuntimeError)
DISTORTIONS = (
    lambda x, axis: x.narrow(axis, 0, min(1, x.shape[axis])),
    lambda x, axis: x.narrow(axis, 0, 0),
    lambda x, axis: torch.cat([x] * 9, axis),
    lambda x, axis: x.transpose(axis, 0),
    lambda x, axis: x.unsqueeze(axis),
    lambda x, axis: x.sum(axis),
    lambda x, axis: x.sum(axis, keepdim=True).expand_as(x),
    lambda x, axis: x.half(),
    lambda x, axis: x.long() - 40,
    lambda x, axis: x.to("meta"),
)


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


def mapped(change, value):
    """`value` with each tensor changed, and every other field as it was."""
    if torch.is_tensor(value):
        return change(value)
    if dataclasses.is_dataclass(value):
        return dataclasses.replace(value, **mapped(change, vars(value)))
    if isinstance(value, dict):
        return {name: mapped(change, each) for name, each in value.items()}
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(mapped(change, each) for each in value)
    return value


def distorted(value, rng):
    """One tensor of `value`, or all those of its shape, is no longer what it should be."""
    tensors = []
    mapped(tensors.append, value)
    chosen, distort = rng.choice(tensors), rng.choice(DISTORTIONS)
    axis, alike = rng.randrange(chosen.ndim), rng.random() < 0.5
    return mapped(
        lambda x: distort(x, axis) if x is chosen or (alike and x.shape == chosen.shape) else x,
        value,
    )


def prefix(model):
    return model.extend(TOKENS[:, :-1], model.init_state(3))[1]


@pytest.mark.parametrize("rows", [[1, 0, 2], [2], [0, 1, 2] * 30])
@pytest.mark.parametrize("architecture", ["prisme", "prizma"])
def test_rows_that_a_user_rearranges_are_the_rows_that_are_continued(architecture, rows):
    model, reference = pair(architecture)
    logits, _ = model.step(TOKENS[rows, -1:], mapped(lambda x: x[rows], prefix(model)))
    torch.testing.assert_close(logits, reference(TOKENS)[rows, -1:])


@pytest.mark.parametrize(
    "change",
    [
        lambda state: state._replace(layers=state.layers[::-1]),
        lambda state: state._replace(layers=state.layers[:1] * 2),
        lambda state: (state.layers[1].values.set_(2 * state.layers[1].values), state)[1],
        lambda state: (state.layers[0].keys.mul_(2), state)[1],
    ],
)
def test_an_edited_cache_is_continued_as_edited(change):
    found = [model.step(TOKENS[:, -1:], change(prefix(model)))[0] for model in pair("prisme")]
    torch.testing.assert_close(*found)


def test_a_cache_that_another_process_can_see_is_not_written_to():
    model, _ = pair("prisme")
    state = mapped(torch.Tensor.share_memory_, prefix(model))
    memory = state.layers[0].keys.untyped_storage()
    before = memory.tolist()
    model.step(TOKENS[:, -1:], state)
    assert memory.tolist() == before


def test_a_pickled_state_and_its_original_both_continue():
    model, reference = pair("prisme")
    state = prefix(model)
    for each in (pickle.loads(pickle.dumps(state)), state, state):
        torch.testing.assert_close(model.step(TOKENS[:, -1:], each)[0], reference(TOKENS)[:, -1:])


@pytest.mark.parametrize("architecture", MODELS)
def test_a_distorted_state_is_refused_or_read_as_the_reference_reads_it(architecture):
    (model, reference), rng, refused = pair(architecture), random.Random(0), 0
    for _ in range(150):
        state = distorted(prefix(model), rng)
        try:
            logits, _ = model.step(TOKENS[:, -1:], state)
        except REFUSALS:
            refused += 1
            continue
        assert logits.shape == (3, 1, model.config.vocab)
        expected = logits
        with contextlib.suppress(*REFUSALS):
            expected, _ = reference.step(TOKENS[:, -1:], state)
        if expected.is_cpu and expected.isfinite().all():
            torch.testing.assert_close(logits, expected, rtol=1e-2, atol=1e-2)
    assert 0 < refused < 150


@pytest.mark.parametrize("part", ["bank", "editor", "controller", "readout", "backbone.head"])
def test_a_part_refuses_distorted_inputs_or_reads_them_as_the_reference_does(part):
    models, rng, refused = pair("prisme"), random.Random(0), 0
    hidden = torch.randn(3, 6, 24, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    keys, values, summary, slots = models[0].bank(hidden)
    right = {
        "editor": (slots, keys, values, TOKENS, 0),
        "controller": (summary, slots, torch.arange(6), 0),
        "readout": (summary, slots, 2 * slots),
    }.get(part, (hidden,))
    compiled, reference = map(attrgetter(part), models)
    for _ in range(200):
        inputs = distorted(right, rng)
        try:
            found = compiled(*inputs)
        except REFUSALS:
            refused += 1
            continue
        # Given a tensor without values beside others, torch itself returns unwritten memory.
        if not any(torch.is_tensor(each) and each.is_meta for each in inputs):
            torch.testing.assert_close(found, reference(*inputs))
    assert 0 < refused < 200


def test_a_tensor_without_memory_is_refused():
    weight = torch.ones(4, 4)
    with pytest.raises(ValueError, match="TwoTensor that has no memory"):
        linear(weight, TwoTensor(weight, weight))
