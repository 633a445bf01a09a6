"""Helpers for finding which part of a failing model is wrong, and which config fields matter."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from pydantic import ValidationError

from seqconform.conformance.checks.check import Case
from seqconform.conformance.common.drawing import Rng
from seqconform.conformance.common.model_equations import Config
from seqconform.conformance.common.weights import zeroed
from seqconform.conformance.search.diagnosis import Silence
from seqconform.spec.architecture import architectures
from seqconform.spec.tensor import Weights

_OTHER_VALUES = 2  # how many other values of each field are tried


def zeroing(*patterns: str) -> Silence:
    return lambda weights: zeroed(weights, *patterns)


def other_configs(
    spec: str, config: Config, values: Mapping[str, Iterable[Any]]
) -> Iterator[tuple[str, list[Any]]]:
    """Per field, the valid configs with other `values` of it. A dict sets several fields."""
    model = architectures()[spec].config
    assert model is not None
    parse = model.model_validate
    found: dict[str, list[Any]] = {}
    with warnings.catch_warnings(action="ignore"):
        config = parse(config).model_dump()
        for name, options in values.items():
            changes = (each if isinstance(each, dict) else {name: each} for each in options)
            found[name] = []
            for change in {c[name]: c for c in changes if c[name] != config[name]}.values():
                try:
                    found[name].append(parse(config | change))
                except ValidationError:
                    continue
    return ((name, configs[:_OTHER_VALUES]) for name, configs in found.items())


def refitted(case: Case, key: str, config: Any, draw: Callable[[Any, Rng], Weights]) -> list[Case]:
    """The case with `config` as its `key`. Tensors of new shapes repeat old values, or are new."""
    fresh, old = draw(config, np.random.default_rng(0)), case["weights"]
    kept = {name: old[name] for name in fresh if np.shape(old.get(name)) == fresh[name].shape}
    floats = [name for name in fresh if name in old and fresh[name].dtype.kind == "f"]
    resized = {name: np.resize(old[name], fresh[name].shape) for name in floats}
    rows = {name: case[name] % config.vocab for name in ("tokens", "others") if name in case}
    choices = [kept] if len(kept) == len(fresh) else [resized | kept, kept]
    return [
        case | rows | {key: config.model_dump(), "weights": {**fresh, **each}} for each in choices
    ]
