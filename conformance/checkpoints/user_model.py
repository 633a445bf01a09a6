"""The user's own config, weights and tokens, as `grade --weights` names them."""

import contextlib
import itertools
import json
import re
import reprlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from seqconform.conformance.checkpoints.validation import Invalid, fit, read_config, validity
from seqconform.conformance.core.errors import CannotGrade
from seqconform.conformance.core.files import MIB, read_text, reason
from seqconform.conformance.core.plan import Plan
from seqconform.conformance.core.specs import Specs
from seqconform.spec.tensor import Array

_MOST_ROWS, _MOST_TOKENS = 64, 32_768  # the oracle scores each of them, several times over


@dataclass(frozen=True, repr=False)
class UserModel:
    config: dict[str, Any]
    weights: dict[str, Array]  # under every name of the layout
    rows: tuple[Array, ...]  # of --tokens


def read_user_model(specs: Specs, plan: Plan) -> UserModel | None:
    if (files := plan.own) is None:
        return None
    architecture, path = specs.of(files.spec), Path(files.weights)
    with contextlib.chdir(plan.directory):
        given = read_config(architecture, Path(files.config)) if files.config else None
        try:
            config, checkpoint = fit(architecture, path, given)
        except Invalid as misfit:
            valid = f"{validity(architecture, given, files.config)}\n" if given else ""
            raise CannotGrade(f"{valid}{misfit}") from None
        rows = _read_rows(Path(files.tokens)) if files.tokens else []
    if problem := architecture.scoring_problem(config, np.zeros(0, int)):
        raise CannotGrade(f"{path} cannot be graded: {problem}")
    fields = config.model_dump()
    for number, row in enumerate(rows, 1):
        outside = [token for token in row if not 0 <= token < fields["vocab"]]
        if problem := (
            f"it holds {reprlib.repr(outside[0])}, but ids run from 0 to {fields['vocab'] - 1}"
            if outside
            else architecture.scoring_problem(config, np.array(row))
        ):
            raise CannotGrade(f"{files.tokens}, row {number}: {problem}")

    weights = {}
    for name, tensor in checkpoint.tensors.items():
        weights[name] = (tensor.float() if tensor.is_floating_point() else tensor.long()).numpy(
            force=True
        )
    for name, entry in architecture.weight_layout(config).items():
        if entry.tied_to:
            weights[name] = weights[entry.tied_to] = weights[
                name if name in weights else entry.tied_to
            ]
    return UserModel(fields, weights, tuple(map(np.array, rows)))


def _read_rows(path: Path) -> list[list[int]]:
    """One row of ids or several: as JSON lists, a NumPy array, or a line of text each."""
    try:
        if path.suffix.lower() == ".npy":
            array = np.load(path, mmap_mode="r")
            _require_few(path, array.size)
            rows = array.tolist()
        elif path.suffix.lower() == ".json":
            rows = json.loads(read_text(path, MIB))
        else:
            lines = enumerate(read_text(path, MIB).splitlines(), 1)
            rows = [row for number, line in lines if (row := _ids_in(line, number))]
    except (OSError, ValueError, EOFError, OverflowError, RecursionError) as error:
        raise CannotGrade(f"cannot read token ids from {path}: {reason(error)}") from None
    if not (isinstance(rows, list) and rows and isinstance(rows[0], list)):
        rows = [rows]
    if not all(isinstance(row, list) and {type(token) for token in row} == {int} for row in rows):
        raise CannotGrade(f"{path} must hold one or more rows of whole numbers, and no empty row")
    _require_few(path, sum(map(len, rows)), len(rows))
    return rows


def _ids_in(line: str, number: int) -> list[int]:
    """Empty cells may end a line, as a spreadsheet pads a short row. Before an id, one is a gap."""
    cells = line.rstrip(", \t").split(",") if line.strip(", \t").strip() else []
    words = [word for cell in cells for word in cell.split() or [""]]
    for word in itertools.filterfalse(re.compile(r"[+-]?\d+").fullmatch, words):
        raise ValueError(
            f"line {number} holds {reprlib.repr(word) if word else 'an empty cell'}; "
            "write whole numbers, with spaces or commas between them"
        )
    return list(map(int, words))


def _require_few(path: Path, tokens: int, rows: int = 1) -> None:
    if tokens > _MOST_TOKENS or rows > _MOST_ROWS:
        raise CannotGrade(
            f"{path} is past the limit of {_MOST_ROWS} rows and {_MOST_TOKENS:,} tokens"
        )
