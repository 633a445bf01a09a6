"""Saves a failing case as a safetensors file, and describes it for a report."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
import safetensors.numpy
from pydantic import Field, ValidationError
from safetensors import SafetensorError, safe_open

from seqconform.conformance.checks.check import Case
from seqconform.conformance.core.errors import CannotGrade
from seqconform.conformance.core.ownership import CASE_KEY
from seqconform.conformance.core.results import Dtype
from seqconform.conformance.vectors.manifest import Call
from seqconform.conformance.worker import wire
from seqconform.spec.clause import Frozen
from seqconform.spec.tensor import Array

_SHOWN_VALUES = 12
_SHOWN_ARRAYS = 10
_SHOWN_ITEMS = 24
# Saved cases keep the names on the left.
_LABELS = {"options": "config", "rung": "size case", "regime": "drawn as", "pieces": "call lengths"}


class CaseFile(Frozen):
    """The JSON in a saved case's metadata. `{"$array": 3}` stands for the tensor named "3"."""

    format_version: Literal[1, 2, 3, 4] = 4
    clause: str
    dtype: Dtype
    case: dict[str, Any]
    call: Call | None = Field(
        default=None, description="The call whose tensors are inputs.NAME and expected.NAME."
    )


def encode(
    clause: str,
    dtype: Dtype,
    case: Case,
    call: Call | None = None,
    named: Mapping[str, Array] | None = None,
) -> bytes:
    tensors: dict[str, Array] = {}

    def refer(array: Array) -> dict[str, int]:
        tensors[str(len(tensors))] = np.asarray(array, order="C")
        return {"$array": len(tensors) - 1}

    header = CaseFile(clause=clause, dtype=dtype, case=wire.to_json(case, refer), call=call)
    metadata = {CASE_KEY: header.model_dump_json()}
    return safetensors.numpy.save(tensors | dict(named or {}), metadata=metadata)


def load(path: Path) -> tuple[CaseFile, Case]:
    try:
        with safe_open(path, framework="numpy") as file:
            header = CaseFile.model_validate_json((file.metadata() or {})[CASE_KEY])
            case = wire.from_json(header.case, lambda each: file.get_tensor(str(each["$array"])))
    except (OSError, SafetensorError) as error:
        raise CannotGrade(f"cannot read the case {path}: {error}") from None
    except KeyError:
        raise CannotGrade(f"{path} holds tensors, but is not a saved case") from None
    except ValidationError:
        raise CannotGrade(f"{path} is damaged, or was saved by a newer seqconform") from None
    if header.format_version == 1 and "arguments" in case:  # which had two names for `inputs`
        case["inputs"] = case.pop("arguments")
    if header.format_version < 3 and header.clause.endswith(".requests"):
        case["own_arrays"] = True  # such a case may be one of a result that a later call altered
    return header, case


def describe(case: Case, fields: Mapping[str, Any] | None = None) -> dict[str, str]:
    """`fields` are those of a model's config that matter, if that is known."""
    described: dict[str, str] = {}
    for entry, value in case.items():
        name = _LABELS.get(entry, entry)
        holds_arrays = any(isinstance(leaf, np.ndarray) for leaf in wire.leaves(value))
        if fields is not None and name == "config":
            described["config"] = (
                f"{_describe(dict(fields))} (other fields do not matter)"
                if fields
                else "no field was found to matter"
            )
        elif not holds_arrays or not isinstance(value, dict):
            described[name] = _describe(value)
        elif len(value) <= _SHOWN_ARRAYS:
            described |= {key: _describe(each) for key, each in value.items()}
        else:
            described[name] = f"{len(value)} tensors"
    return described


def _describe(value: Any) -> str:
    if isinstance(value, dict):
        return " ".join(f"{key}={_describe(each)}" for key, each in value.items())
    if isinstance(value, list):
        more = [f"and {len(value) - _SHOWN_ITEMS} more"] if len(value) > _SHOWN_ITEMS else []
        return f"[{', '.join([*map(_describe, value[:_SHOWN_ITEMS]), *more])}]"
    if not isinstance(value, np.ndarray):
        return value if isinstance(value, str) else json.dumps(np.asarray(value).item())
    shape = f"[{','.join(map(str, value.shape))}]"
    if value.size <= _SHOWN_VALUES:
        return f"{shape} {' '.join(f'{each:.6g}' for each in value.flat)}".rstrip()
    if value.min() == value.max():
        return f"{shape} all {value.min():.4g}"
    return f"{shape} from {value.min():.4g} to {value.max():.4g}"
