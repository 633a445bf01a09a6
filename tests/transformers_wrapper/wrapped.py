"""The wrapper around models with weights under which every path matters."""

import copy
import functools

import torch

from seqconform.models import CompiledThRetNetLM, ThRetNetLM
from seqconform.transformers import SeqconformForCausalLM
from tests.compiled.models import pair
from tests.lm.test_our_models import with_telling_weights

ARCHITECTURES = ("prizma", "prisme", "thretnet")
ROWS = [[3, 1, 0, 5, 2], [9, 4], [2, 6, 1]]  # 0 is ThRetNet's EOR
_OPTIONS = {"prizma": {"feat_map": "quad2_lowrank", "feat_rank": 3, "rope": True}, "prisme": {}}


@functools.cache
def _model(architecture, compiled):
    if architecture == "thretnet":
        return with_telling_weights(CompiledThRetNetLM if compiled else ThRetNetLM)
    return pair(architecture, torch.float32, **_OPTIONS[architecture])[0 if compiled else 1]


def wrapped(architecture, compiled=True, **options):
    model = copy.deepcopy(_model(architecture, compiled))
    return SeqconformForCausalLM.from_model(model, **options).eval()


def padded(rows, side="left", pad=0):
    def lay_out(row, filler):
        pads = [filler] * (max(map(len, rows)) - len(row))
        return pads + row if side == "left" else row + pads

    return {
        "input_ids": torch.tensor([lay_out(row, pad) for row in rows]),
        "attention_mask": torch.tensor([lay_out([1] * len(row), 0) for row in rows]),
    }


def assert_near(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
