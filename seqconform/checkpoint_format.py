"""The version and the checksum of a checkpoint, for the models and for the grader.

docs/guides/use-the-models.md defines the format.
"""

import hashlib
import json
from collections.abc import Mapping

import torch

FORMAT_VERSION = 2
FIELDS = ("format_version", "architecture", "config")
CHECKSUM = "sha256"  # the field that format 2 added


def checksum(fields: Mapping[str, str], tensors: Mapping[str, torch.Tensor]) -> str:
    """It is of the content, since safetensors writes a header's fields in any order."""
    named = sorted(tensors.items())
    index = [[name, str(it.dtype).removeprefix("torch."), list(it.shape)] for name, it in named]
    header = json.dumps([*(fields[name] for name in FIELDS), index], separators=(",", ":"))
    digest = hashlib.sha256(header.encode())
    for _, tensor in named:
        digest.update(tensor.flatten().contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def problem_with(fields: Mapping[str, str], tensors: Mapping[str, torch.Tensor]) -> str | None:
    """Why a checkpoint with this metadata cannot be trusted, if it cannot."""
    # The version comes first, since a newer format may have other fields.
    version = fields.get("format_version", "1")
    if not version.isdecimal() or int(version) < 1:
        return f"format_version is {version!r}, not a positive integer"
    if int(version) > FORMAT_VERSION:
        return f"format_version {version} is newer than {FORMAT_VERSION}; upgrade seqconform"
    if absent := [name for name in FIELDS if name not in fields]:
        return f"its metadata has no {absent[0]}; give bare weights to from_weights"
    if (int(version) > 1 or CHECKSUM in fields) and fields.get(CHECKSUM) != checksum(
        fields, tensors
    ):
        return (
            "it does not match its checksum, so it was damaged or edited after it was saved. "
            "If you edited it, give its tensors to from_weights and save that model"
        )
    return None
