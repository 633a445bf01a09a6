"""Hugging Face's layout of a checkpoint: a folder, and an index that names each tensor's shard."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePath
from typing import Any

from seqconform.conformance.core.errors import CannotGrade
from seqconform.conformance.core.files import read_table

# As in transformers, safetensors come first where a folder has both formats.
_ENTRY_POINTS = (
    ("*.safetensors.index.json", "model.safetensors"),
    ("*.index.json", "pytorch_model.bin"),
)
_SHARD = re.compile(r"-\d+-of-0*(?P<count>[2-9]|[1-9]\d+)\.")
_LISTED_PROBLEMS = 20


def entry_point(path: Path) -> Path:
    """The index, or the only file, of the checkpoint that the user named."""
    if not os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises where it may not look)
        if shard := _SHARD.search(path.name):
            raise CannotGrade(
                f"{path} is one of {shard['count']} shards; give their *.index.json or their folder"
            )
        return path
    for patterns in _ENTRY_POINTS:
        found = sorted(file for pattern in patterns for file in path.glob(pattern))
        if len(found) > 1:
            names = ", ".join(file.name for file in found)
            raise CannotGrade(f"{path} holds several checkpoints ({names}); give one of them")
        if found:
            return found[0]
    raise CannotGrade(f"{path} holds no *.index.json, model.safetensors or pytorch_model.bin")


def read_index(index: Path, limit: int) -> tuple[dict[str, str], dict[str, Any]]:
    """Each tensor's shard, and the index's metadata."""
    table = read_table(index, limit)
    places, metadata = table.get("weight_map"), table.get("metadata")
    if not isinstance(places, dict) or not all(isinstance(each, str) for each in places.values()):
        raise CannotGrade(f"{index} is not an index of shards: it needs a weight_map of file names")
    if not places:
        raise CannotGrade(f"{index} lists no tensors")
    shards = sorted(set(places.values()))
    # Judged by name: in Hugging Face's cache every shard is a link to a file elsewhere.
    _refuse(
        f"{index} names shards outside its folder",
        [each for each in shards if PurePath(each).is_absolute() or ".." in PurePath(each).parts],
    )
    _refuse(
        f"{index} names shards that are missing",
        [each for each in shards if not os.path.isfile(index.parent / each)],  # noqa: PTH113
    )
    return places, metadata if isinstance(metadata, dict) else {}


def require_as_indexed(
    index: Path, places: Mapping[str, str], contents: Mapping[str, Iterable[str]]
) -> None:
    """`contents` gives the names of the tensors that each shard really holds."""
    holders: dict[str, list[str]] = defaultdict(list, {name: [] for name in places})
    for shard, names in contents.items():
        for name in names:
            holders[name].append(shard)
    _refuse(
        f"{index} does not match its shards",
        [
            f"{name} is in {' and '.join(found) or 'no shard'}, but the index "
            + (f"puts it in {places[name]}" if name in places else "does not list it")
            for name, found in holders.items()
            if found != [places.get(name)]
        ],
    )


def _refuse(what: str, problems: list[str]) -> None:
    if problems:
        more = len(problems) - _LISTED_PROBLEMS
        rest = [f"and {more:,} more"] if more > 0 else []
        lines = [f"{what}:", *problems[:_LISTED_PROBLEMS], *rest]
        raise CannotGrade("\n  ".join(lines))
