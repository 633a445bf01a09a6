"""Checking a config and a checkpoint without running a model."""

import json
import pathlib

import pytest
import torch
from safetensors.torch import save_file

from seqconform.models import PrizmaLM

CONFIG = {"vocab": 11, "d_model": 8, "n_layers": 1, "feat_map": "quad2", "feat_n2": 3}


@pytest.fixture
def weights():
    return {name: x.clone() for name, x in PrizmaLM.from_seed(CONFIG, 0).state_dict().items()}


def validate(user, checkpoint):
    user.write("config.json", json.dumps(CONFIG))
    return user.call("validate", "prizma", "--config=config.json", f"--weights={checkpoint}")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("config.json", "{}"),
        ("config.json", '{"d_model": 64.0, "beta_cap": 1.0}'),
        ("config.JSON", '\ufeff{\r\n"d_model": 64\r\n}\r\n'),
        ("config.toml", "\ufeff# für später\r\nd_model = 64\r\nfeat_map = 'quad2'"),
    ],
)
def test_a_config_as_editors_save_it(user, name, text):
    ran = user.call("validate", "prizma", "--config", user.write(name, text))
    assert ran.status == 0
    assert "102,728 parameters" in ran.printed


@pytest.mark.parametrize(
    ("arch", "name", "content", "status", "cause"),
    [
        ("prizma", "c.json", '{"d_modle": 8}', 1, "unknown key (did you mean d_model?)"),
        ("prizma", "c.json", '{"n_heads": 5}', 1, "n_heads=5 does not divide"),
        ("prizma", "c.json", '{"rope": "no"}', 1, "rope"),
        ("prizma", "c.json", '{"beta_cap": NaN}', 1, "beta_cap"),
        ("prizma", "c.json", '{"n_layers": 1000000000}', 1, "n_layers"),
        ("prisme", "c.toml", "max_budget = 9", 1, "max_budget"),
        ("thretnet", "c.toml", "classes = 11", 1, "classes"),
        ("prizma", "c.json", '{"window": 3, "window": 4}', 2, "'window' is given 2 times"),
        ("prizma", "c.json", '{"window": 3', 2, "not valid JSON"),
        ("prizma", "c.json", "[" * 100_000, 2, "not valid JSON"),
        ("prizma", "c.json", "[]", 2, "must hold an object"),
        ("prizma", "c.json", "{}".encode("utf-16"), 2, "not UTF-8"),
        ("prizma", "c.json", " " * 2**21, 2, "limit of 1 MiB"),
        ("prizma", "c.yaml", "", 2, ".json or a .toml"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_config_names_the_cause(user, arch, name, content, status, cause):
    ran = user.call("validate", arch, "--config", user.write(name, content))
    assert ran.status == status
    assert cause in ran.printed


def test_checkpoints_as_users_save_them(user, weights):
    torch.save(weights, "plain.pt")
    torch.save({"model": weights, "step": 3}, "training.ckpt")
    torch.save({f"module.{name}": x for name, x in weights.items()}, "parallel.pt")
    for tied in ("head.weight", "tok.weight"):
        save_file({n: x for n, x in weights.items() if n != tied}, f"no-{tied}.safetensors")
    PrizmaLM.from_seed(CONFIG, 0).save("ours.safetensors")
    for path in list(user.folder.iterdir()):
        assert validate(user, path.name).status == 0, path.name


def test_every_misfit_is_listed(user, weights):
    del weights["nf.w"], weights["blocks.0.W_o.weight"]
    weights["stray"] = torch.zeros(1)
    weights["blocks.0.W_qkv.weight"] = weights["blocks.0.W_qkv.weight"].T.contiguous()
    weights["blocks.0.feat_I"] = weights["blocks.0.feat_I"].float()
    weights["head.weight"] += 1
    save_file(weights, "w.safetensors")
    ran = validate(user, "w.safetensors")
    assert ran.status == 1
    problems = ran.printed.partition("does not fit it:\n")[2].splitlines()
    assert len(problems) == 6
    for name in ("nf.w", "W_o", "stray", "W_qkv", "feat_I", "head.weight"):
        assert sum(name in problem for problem in problems) == 1


@pytest.mark.parametrize("name", ["w.safetensors", "w.pt"])
@pytest.mark.parametrize("kept", [5, 100, -9])
def test_a_truncated_checkpoint_is_refused(user, weights, name, kept):
    (torch.save if name == "w.pt" else save_file)(weights, name)
    user.write(name, (user.folder / name).read_bytes()[:kept])
    ran = validate(user, name)
    assert ran.status == 2
    assert "truncated" in ran.printed


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.toml", ""),
        ("c.toml", "\ufeff \r\n\t# d_model = 8\r\n"),
        ("c.json", ""),
        ("c.json", "\ufeff\n"),
    ],
)
def test_an_empty_config_is_refused(user, weights, name, content):
    user.write(name, content)
    save_file(weights, "w.safetensors")
    grade = ("grade", "reference", "--spec=prizma", "--weights=w.safetensors")
    for command in (("validate", "prizma"), grade):
        ran = user.call(*command, f"--config={name}")
        assert ran.status == 2
        assert f"{name} is empty" in ran.printed


@pytest.mark.parametrize("name", ["w.safetensors", "w.pt", "w.index.json"])
@pytest.mark.parametrize("content", ["", "\ufeff \r\n"])
def test_an_empty_checkpoint_is_refused(user, name, content):
    ran = validate(user, user.write(name, content))
    assert ran.status == 2
    assert f"{name} is empty" in ran.printed


def test_a_checkpoint_without_tensors_is_refused(user):
    save_file({}, "w.safetensors")
    torch.save({"model": {}}, "w.pt")
    user.write("w.index.json", '{"weight_map": {}}')
    causes = {"w.safetensors": "no tensors", "w.pt": "no state_dict", "w.index.json": "no tensors"}
    for name, cause in causes.items():
        ran = validate(user, name)
        assert ran.status == 2
        assert cause in ran.printed


@pytest.mark.parametrize(("field", "inside"), [("window", 3), ("d_model", 16)])
def test_another_config_inside_is_named_whether_or_not_the_shapes_fit(user, field, inside):
    PrizmaLM.from_seed(CONFIG | {field: inside}, 0).save("w.safetensors")
    validated = validate(user, "w.safetensors")
    graded = user.call("grade", "reference", "--weights=w.safetensors", "--config=config.json")
    assert (validated.status, graded.status) == (1, 2)
    for ran in (validated, graded):
        assert f"saved with another config:\n  {field}: {inside} inside it, and " in ran.printed


def test_an_oversized_index_is_refused(user):
    user.write("w.safetensors", (2**40).to_bytes(8, "little"))
    assert "limit of 16 MiB" in validate(user, "w.safetensors").printed


def test_a_checkpoints_code_is_not_run(user):
    class Toucher:
        def __reduce__(self):
            return pathlib.Path.touch, (user.folder / "touched",)

    torch.save({"x": Toucher()}, "w.pt")
    ran = validate(user, "w.pt")
    assert ran.status == 2
    assert "save a state_dict" in ran.printed
    assert not (user.folder / "touched").exists()


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_weights_that_are_not_finite_do_not_fit(user, weights, value):
    weights["nf.w"][3] = value
    save_file(weights, "bare.safetensors")
    ran = validate(user, "bare.safetensors")
    assert ran.status == 1
    assert "not finite: nf.w" in ran.printed


def test_a_damaged_checkpoint_of_ours_is_refused(user):
    PrizmaLM.from_seed(CONFIG, 0).save(path := pathlib.Path("ours.safetensors"))
    whole = path.read_bytes()
    path.write_bytes(whole[:-4] + bytes([whole[-4] ^ 1]) + whole[-3:])
    ran = validate(user, path)
    assert ran.status == 2
    assert "checksum" in ran.printed
