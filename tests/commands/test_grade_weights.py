"""Grading a model on the user's own config, weights and tokens."""

import json

import numpy as np
import pytest
import torch

from seqconform.models import PrismeLM, PrizmaLM, ThRetNetLM
from tests.user import only

CONFIG = {"vocab": 11, "d_model": 44, "n_layers": 1, "learned_pos": True, "max_len": 50}
PRISME = {"vocab": 31, "d_model": 16, "n_layers": 1, "n_heads": 2, "n_kv_heads": 1, "head_dim": 8}
PRISME |= {"d_ff": 9, "workspace_width": 8, "workspace_heads": 2, "workspace_ff": 7}
OUTPUT = "prizma.model.output"

# Wrong only at the width of CONFIG, which the suite never draws, and after the tokens 7, 7, 7, 3.
NARROWLY_WRONG = """\
from seqconform.impls.reference.prizma import PrizmaLM

class Model(PrizmaLM):
    def forward(self, tokens):
        wrong = self.config.d_model == 44 and tokens[0, :4].tolist() == [7, 7, 7, 3]
        return super().forward(tokens) * (1.01 if wrong else 1)

FRAMEWORK, OPERATIONS = "torch", {"prizma.model": Model.from_weights}
"""


@pytest.fixture
def saved(user):
    model = PrizmaLM.from_seed(CONFIG, 0)
    model.save("ours.safetensors")
    torch.save({name: x.bfloat16() for name, x in model.state_dict().items()}, "bare.pt")
    user.write("config.json", json.dumps(CONFIG))


@pytest.mark.parametrize(("model", "config"), [(PrizmaLM, CONFIG), (PrismeLM, PRISME)])
def test_the_model_clauses_are_graded_on_a_checkpoint(user, model, config):
    model.from_seed(config, 0).save("model.safetensors")
    ran = user.run("grade", "reference", "--weights=model.safetensors", "--out=out")
    assert ran.status == 0
    graded = [each for each in ran.results.values() if each["selected"]]
    assert len(graded) >= 15
    assert {(each["status"], *each["sizes"]["vocab"]) for each in graded} == {
        ("pass", config["vocab"])
    }
    assert "weights of model.safetensors" in ran.printed
    assert f"{graded[0]['spec']}.model conforms with limits" in ran.printed
    # This PRISME's fresh controller stops at once.
    assert ("did not see any edit" in ran.printed) == (model is PrismeLM)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("ids.json", "[7, 7, 7, 3]"),
        ("ids.json", "\ufeff[[1], [7, 7, 7, 3, 0]]"),
        ("ids.txt", "\ufeff1 2\r\n\r\n7, 7,7 3\r\n"),
        ("ids.npy", None),
    ],
)
@pytest.mark.slow
def test_a_fault_of_the_users_own_config_and_tokens(user, saved, name, content):
    user.write(name, content) if content else np.save(name, np.uint16([[7, 7, 7, 3]]))
    files = ("--spec=prizma", "--weights=bare.pt", "--config=config.json", f"--tokens={name}")
    ran = user.grade(NARROWLY_WRONG, *files, *only(OUTPUT))
    assert ran.statuses(OUTPUT) == ["fail"]
    (command,) = ran.results[OUTPUT]["reproduce"]
    assert f"--weights bare.pt --config config.json --tokens {name}" in command


def test_a_misfit_gets_the_message_of_validate(user, saved):
    user.write("config.json", json.dumps(CONFIG | {"n_layers": 2}))
    files = ("--weights=bare.pt", "--config=config.json")
    ran = user.call("grade", "reference", "--spec=prizma", *files, "--out=out")
    assert (ran.status, ran.out.exists()) == (2, False)
    assert "missing: blocks.1.W_o.weight" in ran.printed
    assert ran.printed == f"seqconform: {user.call('validate', 'prizma', *files).printed}"


@pytest.mark.parametrize(
    ("options", "content", "cause"),
    [
        ("--weights=bare.pt", "", "name the architecture of bare.pt with one --spec"),
        ("--weights=bare.pt --spec=prizma", "", "give their config with --config"),
        ("--weights=gone.safetensors", "", "cannot read gone.safetensors"),
        ("--weights=ours.safetensors --spec=prisme", "", "architecture: prizma, not prisme"),
        ("--config=config.json", "", "give it with --weights"),
        (
            "--weights=ours.safetensors --config=x.json",
            json.dumps(CONFIG | {"window": 3}),
            "window: 16 inside it, and 3 in --config",
        ),
        (
            "--weights=bare.pt --spec=prizma --config=x.json",
            json.dumps(CONFIG | {"precision_gate": "random"}),
            "random gate",
        ),
        ("--weights=ours.safetensors --tokens=x.json", "[[1], [2, 11]]", "row 2: it holds 11"),
        ("--weights=ours.safetensors --tokens=x.json", json.dumps([1] * 51), "max_len is 50"),
        ("--weights=ours.safetensors --tokens=x.json", "[1.5]", "rows of whole numbers"),
        ("--weights=ours.safetensors --tokens=x.json", "[]", "no empty row"),
        ("--weights=ours.safetensors --tokens=x.json", "[1, 2", "cannot read token ids"),
        ("--weights=ours.safetensors --tokens=x.json", json.dumps([[1]] * 65), "limit of 64 rows"),
    ],
    ids=lambda value: value[:40],
)
def test_bad_files_name_the_cause(user, saved, options, content, cause):
    user.write("x.json", content)
    ran = user.call("grade", "reference", *options.split(), "--out=out")
    assert (ran.status, ran.out.exists()) == (2, False)
    assert cause in ran.printed


def test_thretnet_takes_its_own_weights_and_refuses_a_third_eor(user):
    ThRetNetLM.from_seed({"vocab": 41}, 0).save("model.safetensors")
    options = ("grade", "reference", "--weights=model.safetensors", "--out=out", "--tokens=ids")
    user.write("ids", "1 0 0 2 0")
    assert "row 1: it has a third EOR" in user.call(*options).printed
    user.write("ids", "40 0 3")
    result = user.run(*options, *only("thretnet.model.parallel")).results["thretnet.model.parallel"]
    assert (result["status"], result["sizes"]["vocab"]) == ("pass", [41])
