"""The checkpoint file: what it holds, what it refuses, and that old ones keep loading."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from seqconform.models import CheckpointError, PrizmaLM

CONFIG = {"vocab": 5, "d_model": 4, "n_layers": 1, "feat_map": "quad2", "feat_n2": 3}
TOKENS = torch.tensor([[1, 4, 0, 2, 3, 3]])

# Every release must load these files as they are: never write them again.
FORMAT_1 = Path(__file__).parent / "prizma" / "format-1.safetensors"
FORMAT_2 = FORMAT_1.with_name("format-2.safetensors")  # the same model
FORMAT_1_LAST_LOGITS = [-0.17603, 0.03459, 0.6161, 0.57316, -1.06898]


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "model.safetensors"
    PrizmaLM.from_seed(CONFIG, 0).save(path)
    return path


def metadata_of(path):
    with safe_open(path, framework="pt") as file:
        return file.metadata()


def edited(path, tensors=(), **metadata):
    """A copy of the file with these entries replaced, or removed where they are None.

    It has format 1, whose lack of a checksum lets other faults show.
    """
    metadata = {"format_version": "1", "sha256": None} | metadata

    def merged(old, new):
        return {name: value for name, value in (old | dict(new)).items() if value is not None}

    copy = path.with_name("edited.safetensors")
    save_file(merged(load_file(path), tensors), copy, merged(metadata_of(path), metadata))
    return copy


@pytest.mark.parametrize(("version", "path"), [("1", FORMAT_1), ("2", FORMAT_2)])
def test_a_stored_file_still_gives_its_logits(version, path):
    assert metadata_of(path)["format_version"] == version
    logits = PrizmaLM.load(path)(TOKENS)[0, -1]
    assert logits.tolist() == pytest.approx(FORMAT_1_LAST_LOGITS, abs=1e-4)


def test_holds_the_whole_config_and_a_tied_matrix_once(saved):
    metadata, model = metadata_of(saved), PrizmaLM.load(saved)
    assert json.loads(metadata.pop("config")) == model.config.model_dump()
    assert len(metadata.pop("sha256")) == 64
    assert metadata == {"format_version": "2", "architecture": "prizma"}
    assert set(load_file(saved)) == set(model.state_dict()) - {"head.weight"}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_keeps_the_dtype(saved, dtype):
    model = PrizmaLM.load(saved).to(dtype)
    model.save(saved)
    torch.testing.assert_close(PrizmaLM.load(saved)(TOKENS), model(TOKENS), rtol=0, atol=0)


def test_a_loaded_model_does_not_depend_on_its_file(saved):
    model = PrizmaLM.load(saved)
    expected = model(TOKENS)
    with saved.open("rb+") as file:
        file.write(bytes(saved.stat().st_size))
    assert torch.equal(model(TOKENS), expected)


@pytest.mark.parametrize("kept", [0, 5, 100, -1])
def test_refuses_a_truncated_file(saved, kept):
    saved.write_bytes(saved.read_bytes()[:kept])
    with pytest.raises(CheckpointError, match=r"model\.safetensors: truncated"):
        PrizmaLM.load(saved)


def test_refuses_a_pickle(saved):
    torch.save(PrizmaLM.load(saved).state_dict(), saved)
    with pytest.raises(CheckpointError, match="not a safetensors file"):
        PrizmaLM.load(saved)


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({"format_version": "3", "config": None}, "3 is newer than 2; upgrade"),
        ({"format_version": "2"}, "does not match its checksum"),
        ({"format_version": "0"}, "not a positive integer"),
        ({"format_version": "1.0"}, "not a positive integer"),
        ({"format_version": None}, "no format_version; give bare weights to from_weights"),
        ({"architecture": "prisme"}, "its architecture is 'prisme', not 'prizma'"),
        ({"config": None}, "has no config"),
        ({"config": "{"}, "its config is invalid"),
        ({"config": '{"window": 0}'}, r"(?s)its config is invalid.*window"),
        ({"config": json.dumps(CONFIG | {"vocab": 10**12})}, "misshapen: tok.weight"),
    ],
)
def test_says_what_is_wrong_with_the_metadata(saved, metadata, message):
    with pytest.raises(CheckpointError, match=message):
        PrizmaLM.load(edited(saved, **metadata))


def test_lists_every_tensor_that_does_not_fit(saved):
    changes = {"nf.w": None, "spare": torch.ones(2), "blocks.0.norm1.w": torch.ones(3)}
    with pytest.raises(CheckpointError) as raised:
        PrizmaLM.load(edited(saved, changes))
    for problem in ("missing: nf.w [4]", "extra: spare [2]", "blocks.0.norm1.w is [3], not [4]"):
        assert problem in str(raised.value)


@pytest.mark.parametrize("index", [-1, 2])
def test_refuses_a_feature_index_outside_the_head(saved, index):
    with pytest.raises(CheckpointError, match=f"blocks.0.feat_J holds {index}.*0 to 1"):
        PrizmaLM.load(edited(saved, {"blocks.0.feat_J": torch.tensor([0, index, 1])}))


def test_names_a_path_that_will_not_do(saved, tmp_path):
    model = PrizmaLM.load(saved)
    for path in (tmp_path / "absent", tmp_path):
        with pytest.raises(FileNotFoundError, match="no checkpoint file"):
            PrizmaLM.load(path)
    with pytest.raises(FileNotFoundError, match="there is no folder"):
        model.save(tmp_path / "absent" / "model.safetensors")
    with pytest.raises(IsADirectoryError, match="it is a folder"):
        model.save(tmp_path)


@pytest.mark.parametrize("nameless_files", [True, False])
def test_a_failed_save_leaves_the_earlier_file(saved, monkeypatch, nameless_files):
    def fill_the_disk(descriptor):
        raise OSError("No space left on device")

    before = saved.read_bytes()
    if not nameless_files:
        monkeypatch.delattr(os, "O_TMPFILE")
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", fill_the_disk)
        PrizmaLM.from_seed(CONFIG, 1).save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]
    PrizmaLM.from_seed(CONFIG, 1).save(saved)
    assert saved.read_bytes() != before


def test_a_killed_save_leaves_the_earlier_file_and_no_other(saved):
    script = f"""
import os, signal
from seqconform.impls.reference.prizma import PrizmaLM
os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
PrizmaLM.load({str(saved)!r}).double().save({str(saved)!r})
"""
    before = saved.read_bytes()
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == -9
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_an_earlier_file_keeps_its_permissions(saved, mode):
    saved.chmod(mode)
    PrizmaLM.from_seed(CONFIG, 1).save(saved)
    assert saved.stat().st_mode & 0o777 == mode


def test_weights_that_are_strided_or_share_a_buffer_are_saved(saved):
    model = PrizmaLM.load(saved)
    mlp = model.blocks[0].mlp
    mlp.w2.weight.data, mlp.wo.weight.data = mlp.w1.weight.data, mlp.w1.weight.data.T
    model.save(saved)
    torch.testing.assert_close(PrizmaLM.load(saved).state_dict(), model.state_dict())


def test_the_file_gets_the_usual_permissions(saved):
    plain = saved.with_name("plain")
    plain.touch()
    assert saved.stat().st_mode == plain.stat().st_mode


def test_a_flipped_bit_in_any_byte_is_refused(saved):
    whole = saved.read_bytes()
    for place in range(len(whole)):
        damaged = bytearray(whole)
        damaged[place] ^= 1 << place % 8
        saved.write_bytes(damaged)
        with pytest.raises(CheckpointError):
            PrizmaLM.load(saved)


def test_a_symbolic_link_is_written_through(saved):
    link = saved.with_name("latest.safetensors")
    link.symlink_to(saved.name)
    model = PrizmaLM.from_seed(CONFIG, 1)
    model.save(link)
    assert link.is_symlink()
    assert PrizmaLM.load(saved)(TOKENS).equal(model(TOKENS))


def test_a_pipe_is_not_replaced(saved):
    os.mkfifo(pipe := saved.with_name("pipe"))
    with pytest.raises(OSError, match="not a regular file"):
        PrizmaLM.load(saved).save(pipe)
    assert pipe.is_fifo()
