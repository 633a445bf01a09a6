"""Checkpoints in shards, as huggingface_hub writes them."""

import json
import shutil
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from huggingface_hub import save_torch_state_dict
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from seqconform.conformance.checkpoints import opening, user_model
from seqconform.conformance.checkpoints.validation import stored_fields
from seqconform.conformance.core.plan import OwnFiles, Plan
from seqconform.conformance.core.specs import Specs
from seqconform.models import PrizmaLM

CONFIG = {"vocab": 11, "d_model": 8, "n_layers": 2}
INDEX = Path("hub/model.safetensors.index.json")


def save(folder="hub", size=3_000, **options):
    weights = PrizmaLM.from_seed(CONFIG, 0).state_dict()
    Path(folder).mkdir(exist_ok=True)
    save_torch_state_dict(dict(weights), folder, max_shard_size=size, **options)
    return weights


def our_fields():
    PrizmaLM.from_seed(CONFIG, 0).save("ours.safetensors")
    with safe_open("ours.safetensors", "pt") as file:
        return file.metadata()


def validate(user, checkpoint):
    user.write("config.json", json.dumps(CONFIG))
    return user.call("validate", "prizma", "--config=config.json", f"--weights={checkpoint}")


@pytest.mark.parametrize(
    ("safe", "size", "file"),
    [
        (True, 3_000, "model.safetensors.index.json"),
        (False, 3_000, "pytorch_model.bin.index.json"),
        (True, "1GB", "model.safetensors"),
        (False, "1GB", "pytorch_model.bin"),
    ],
)
def test_a_checkpoint_is_read_by_its_folder_or_its_file(user, safe, size, file):
    weights = save(size=size, safe_serialization=safe)
    torch.save(object(), "hub/training_args.bin")
    for given in ("hub", f"hub/{file}"):
        assert validate(user, given).status == 0
        own = OwnFiles(spec="prizma", weights=given, config="config.json")
        read = user_model.read_user_model(Specs(), Plan(target="reference", own=own)).weights
        assert {name: x.tolist() for name, x in read.items()} == {
            name: x.tolist() for name, x in weights.items()
        }


def test_shards_may_be_links_as_in_the_hubs_cache(user):
    save("blobs")
    Path("hub").mkdir()
    for blob in Path("blobs").iterdir():
        Path("hub", blob.name).symlink_to(".." / blob)
    assert validate(user, "hub").status == 0


def test_each_shard_is_opened_once(user, monkeypatch):
    save(metadata=our_fields())
    monkeypatch.setattr(opening, "safe_open", opened := Mock(wraps=safe_open))
    shards = len(list(Path("hub").glob("*.safetensors")))
    assert (validate(user, "hub").status, opened.call_count) == (0, shards)
    own = OwnFiles(spec=stored_fields(Path("hub"))["architecture"], weights="hub")  # as in grade
    assert (
        user_model.read_user_model(Specs(), Plan(target="reference", own=own)).config["vocab"] == 11
    )
    assert opened.call_count == 2 * shards


def shard(number):
    return sorted(Path("hub").glob("*.safetensors"))[number]


def add_to_last_shard(tensors, metadata=None):
    kept = {name: x.clone() for name, x in load_file(shard(-1)).items()}
    save_file(kept | tensors, shard(-1), metadata)


def place(name, file):
    index = json.loads(INDEX.read_text())
    index["weight_map"][name] = str(file)
    INDEX.write_text(json.dumps(index))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda: shard(0).unlink(), "shards that are missing:\n  model-00001-of"),
        (lambda: shard(0).write_bytes(shard(0).read_bytes()[:-9]), ".safetensors is truncated"),
        (lambda: add_to_last_shard(load_file(shard(0))), ".safetensors and model-0000"),
        (lambda: add_to_last_shard({"stray": torch.ones(1)}), "the index does not list it"),
        (lambda: place("nf.w", shard(1).name), "but the index puts it in model-00002-of"),
        (lambda: place("ghost", shard(0).name), "ghost is in no shard"),
        (lambda: place("nf.w", "../ours.safetensors"), "outside its folder:\n  ../ours"),
        (lambda: place("nf.w", Path("ours.safetensors").absolute()), "outside its folder"),
        (lambda: place("nf.w", "a\0b"), "shards that are missing"),
        (lambda: add_to_last_shard({}, our_fields() | {"config": "{}"}), "different configs"),
        (lambda: INDEX.write_text(" " * 2**24 + "{}"), "larger than the limit of 16 MiB"),
        (lambda: INDEX.write_text('{"weight_map": {"a": 1}}'), "is not an index of shards"),
        (INDEX.unlink, "hub holds no *.index.json"),
        (lambda: shutil.copy("ours.safetensors", "hub/model.safetensors"), "several checkpoints"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_folder_names_the_cause(user, damage, cause):
    save(metadata=our_fields())
    damage()
    for ran in (validate(user, "hub"), user.call("grade", "reference", "--weights=hub")):
        assert ran.status == 2
        assert cause in ran.printed


def test_one_shard_alone_is_refused(user):
    save()
    ran = validate(user, shard(0))
    assert ran.status == 2
    assert "shards; give their *.index.json or their folder" in ran.printed
