"""Reads the small files that users write, and writes files whole or not at all."""

import contextlib
import json
import re
import tomllib
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from uuid import uuid4

from pydantic import BaseModel, ValidationError

from seqconform.conformance.core.errors import CannotGrade, suggestion

MIB = 2**20
MOST_DIGITS = 40
_DEEPEST = 32
_TOML_STRING_OR_COMMENT = re.compile(
    r"""\"{3}(?:\\.|[^\\])*?(?:"{3,5}|\\?\Z)|'{3}.*?(?:'{3,5}|\Z)"""
    r"""|"(?:\\.|[^"\\\n])*"?|'[^'\n]*'?|#[^\n]*""",
    re.DOTALL,
)


def read_text(path: Path, limit: int = MIB) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
        if len(data) > limit:
            raise CannotGrade(f"{path} is larger than the limit of {limit // MIB} MiB")
        return data.decode("utf-8-sig")
    except OSError as error:
        raise CannotGrade(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        problem = f"{path} is not UTF-8 text (byte {error.start}); save it as that"
        raise CannotGrade(problem) from None


def read_table(path: Path, limit: int = MIB) -> dict[str, Any]:
    """A .json or .toml file that holds one table. It is empty only if it says so, as `{}`."""
    kind = path.suffix.lower().removeprefix(".")
    if kind not in ("json", "toml"):
        raise CannotGrade(f"{path} must be a .json or a .toml file")
    text = read_text(path, limit)
    if all(line.lstrip()[:1] in ("", "#") for line in text.split("\n")):
        raise CannotGrade(f"{path} is empty{', apart from comments' if '#' in text else ''}")
    too_deep = f"is nested deeper than the limit of {_DEEPEST} levels"
    if kind == "toml" and _most_dots_in_a_key(text) > _DEEPEST:  # which takes quadratic time
        raise CannotGrade(f"{path} {too_deep}")
    try:
        table = tomllib.loads(text) if kind == "toml" else json.loads(text, object_pairs_hook=_once)
    except RecursionError:
        raise CannotGrade(f"{path} is not valid {kind.upper()}, or {too_deep}") from None
    except ValueError as error:
        raise CannotGrade(f"{path} is not valid {kind.upper()}: {reason(error)}") from None
    if not isinstance(table, dict):
        raise CannotGrade(f"{path} must hold an object with named fields")
    for keys, value in _leaves(table):
        if len(keys) > _DEEPEST:
            raise CannotGrade(f"{path} {too_deep}")
        if isinstance(value, int) and abs(value) >= 10**MOST_DIGITS:
            raise CannotGrade(f"{path}: {'.'.join(keys):.80} has more than {MOST_DIGITS} digits")
    return table


def reason(error: Exception) -> str:
    """Python's own words, but for its advice to programmers on a number that is too long."""
    too_long = "set_int_max_str_digits" in str(error)
    return "it holds a number with thousands of digits" if too_long else f"{error!s:.300}"


def _most_dots_in_a_key(toml: str) -> int:
    bare = _TOML_STRING_OR_COMMENT.sub("", toml)
    return max(key_or_value.count(".") for key_or_value in re.split(r"[=,\n]", bare))


def _leaves(value: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """With the keys that lead to each. What lies past the deepest level counts as a leaf."""
    if len(keys) > _DEEPEST or not isinstance(value, dict | list):
        yield keys, value
        return
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield from _leaves(inner, (*keys, str(key)))


def _once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"the key {key!r} is given {count} times")
    return dict(pairs)


def explain(error: ValidationError, model: type[BaseModel]) -> list[str]:
    """One line per problem, naming its field."""
    lines = []
    for problem in error.errors():
        field = ".".join(map(str, problem["loc"]))
        message = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            message = f"unknown key{suggestion(field[:200], model.model_fields)}"
        elif field and problem["type"] != "missing":
            message += f" (it is {problem['input']!r:.60})"
        lines.append(f"{field:.200}: {message:.400}" if field else f"{message:.400}")
    return lines


def refusal(file: Path, error: ValidationError, model: type[BaseModel], noun: str) -> CannotGrade:
    """For a file in one of our versioned formats."""
    if any(problem["loc"] == ("format_version",) for problem in error.errors()):
        return CannotGrade(f"{file} was written by a newer seqconform")
    return CannotGrade(f"{file} is not a {noun}: {explain(error, model)[0]}")


def write_atomically(path: Path, content: str | bytes) -> None:
    write_together({path: content})


def write_together(files: Mapping[Path, str | bytes]) -> None:
    """None takes its place until all have been written, so a full disk changes nothing."""
    drafts = {path: path.with_name(f".seqconform-{uuid4().hex}") for path in files}
    try:
        for path, content in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            drafts[path].write_bytes(content.encode() if isinstance(content, str) else content)
        for path, draft in drafts.items():
            draft.replace(path)
    except OSError as error:
        raise CannotGrade(f"cannot write {path}: {error.strerror}") from None
    finally:
        for draft in drafts.values():
            with contextlib.suppress(OSError):
                draft.unlink()
