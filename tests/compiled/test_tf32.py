"""TF32 is off inside a model, and the process's settings are afterwards as they were."""

import itertools

import pytest
import torch

from seqconform.impls.compiled.tf32 import without_tf32
from tests.compiled.models import TOKENS, pair

MATMUL = torch.backends.cuda.matmul
LEVELS = (torch.backends, torch.backends.cudnn, MATMUL)


def configure(settings):
    for level, setting in zip(LEVELS, settings, strict=True):
        level.fp32_precision = setting


def behaviour():
    """What each level reads as, now and after those above it have been changed."""
    seen = [[level.fp32_precision for level in LEVELS]]
    for changed, setting in itertools.product(LEVELS[:2], ("ieee", "tf32")):
        changed.fp32_precision = setting
        seen.append([level.fp32_precision for level in LEVELS])
    return seen


@pytest.fixture(autouse=True)
def restored():
    yield
    torch.set_float32_matmul_precision("highest")
    torch.backends.mkldnn.matmul.fp32_precision = "none"
    configure(["none"] * 3)


@pytest.mark.parametrize("settings", list(itertools.product(("none", "ieee", "tf32"), repeat=3)))
def test_every_setting_is_left_as_it_was_found(settings):
    model, seen = pair("prizma")[0], []
    model.nf.register_forward_hook(lambda *_: seen.append(MATMUL.fp32_precision))
    configure(settings)
    untouched = behaviour()
    configure(settings)
    model(TOKENS)
    assert seen in (["ieee"], ["none"])
    assert behaviour() == untouched


def test_of_two_overlapping_calls_the_last_to_leave_restores_it():
    MATMUL.fp32_precision = "tf32"
    without_tf32.__enter__()
    with without_tf32:
        without_tf32.__exit__()
        assert MATMUL.fp32_precision == "ieee"
    assert MATMUL.fp32_precision == "tf32"


@pytest.mark.parametrize(
    "allow",
    [
        lambda: torch.set_float32_matmul_precision("high"),
        lambda: torch.set_float32_matmul_precision("medium"),
        lambda: setattr(MATMUL, "allow_tf32", True),
    ],
)
def test_the_older_settings_can_be_read_inside_and_are_restored(allow):
    def read():
        older = torch.get_float32_matmul_precision(), MATMUL.allow_tf32
        return *older, MATMUL.fp32_precision, torch.backends.mkldnn.matmul.fp32_precision

    model, seen = pair("prizma")[0], []
    model.nf.register_forward_hook(lambda *_: seen.append(read()))
    allow()
    before = read()
    model(TOKENS)
    assert seen == [("highest", False, "ieee", "ieee")]
    assert read() == before
