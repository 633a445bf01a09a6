"""Prizma's options: the values to draw, and configs that set every two of them to work together."""

import itertools
import random
import warnings
from collections.abc import Mapping
from typing import Any

from spec.prizma.config import IneffectiveOptionWarning, PrizmaConfig

Options = dict[str, Any]
Setting = tuple[str, Any]

# Each option's values, simplest first. One that switches others off is dealt less often.
OPTIONS: dict[str, tuple[Any, ...]] = {
    "vocab": (5, 19),
    "n_layers": (1, 2, 2, 2, 3),
    "short_conv": (0, 4, 4, 1, 2, 5),
    "window": (1, 2, 3, 5, 16, 40),
    "chunk": (64, 1, 3, 8, 16),
    "d_ff": (None, 7, 20),
    "beta_cap": (0.99, 0.99, 0.6, 1.0),
    "feat_map": ("none", "quad2", "quad2_lowrank", "rand_linear"),
    "feat_n2": (3, 11, 96),
    "feat_rank": (2, 3, 0),
    "precision_gate": ("input", "input", "uniform"),
    "n_delta": (1, 1, 1, 1, 1, 1, 2, 3),
    "write_mode": ("delta",) * 5 + ("additive",),
    "use_workspace": (True,) * 9 + (False,),
    "use_window": (True,) * 5 + (False,),
    "route_readout": (True, True, True, False),
    "surprise_mode": ("norm", "norm", "constant"),
    **dict.fromkeys(("rope", "gated", "learned_pos", "out_gate", "state_norm"), (False, True)),
    **dict.fromkeys(("banded_window", "decoupled_gate", "surprise_gate"), (False, True)),
}
WIDTHS = ((4, 1), (12, 2), (12, 3), (16, 2), (24, 2), (32, 1), (64, 2))  # (d_model, n_heads)

_WRITE_GATES = {"decoupled_gate", "surprise_gate"}
_RULES = {"feat_map", "precision_gate", "n_delta", "write_mode", "gated", "state_norm"}
_SWITCHES_OFF: dict[Setting, set[str]] = {
    # Without both the memory and the window, no token sees another.
    ("use_workspace", False): _WRITE_GATES | _RULES | {"use_window"},
    ("use_window", False): {"banded_window", "use_workspace"},
    ("n_delta", 2): _WRITE_GATES | {"feat_map"},
    ("write_mode", "additive"): _WRITE_GATES,
}
_DEFAULTS = PrizmaConfig().model_dump()
# The values to combine, with the default first.
SETTINGS: dict[str, tuple[Any, ...]] = {"n_delta": (1, 2), "short_conv": (4, 0)} | {
    name: tuple(dict.fromkeys((_DEFAULTS[name], *values)))
    for name, values in OPTIONS.items()
    if isinstance(values[0], (bool, str)) and name != "surprise_mode"
}


def parse(options: Mapping[str, Any]) -> PrizmaConfig:
    with warnings.catch_warnings(action="ignore", category=IneffectiveOptionWarning):
        return PrizmaConfig.model_validate(options)


def pairs_at_work(options: Mapping[str, Any]) -> set[tuple[Setting, Setting]]:
    """The pairs of non-default settings of which no third one switches either off."""
    if not (options["use_workspace"] or options["use_window"]):
        return set()
    chosen = [(name, options[name]) for name in SETTINGS if options[name] != _DEFAULTS[name]]

    def is_at_work(pair: tuple[Setting, Setting]) -> bool:
        off = [_SWITCHES_OFF.get(third, ()) for third in chosen if third not in pair]
        return not any(name in names for name, _ in pair for names in off)

    return set(filter(is_at_work, itertools.combinations(chosen, 2)))


def covering(fixed: Mapping[str, Any]) -> list[dict[str, Any]]:
    """A short list of configs in which every two options are at work together at least once.

    Independent draws would need hundreds of cases for that, as some options switch others off.
    These are chosen greedily from a pool that is the same in every run.
    """
    rng = random.Random(0)
    pool = [{n: fixed.get(n, rng.choice(each)) for n, each in SETTINGS.items()} for _ in range(600)]
    candidates = [(options, pairs_at_work(options)) for options in pool]
    uncovered = set().union(*(pairs for _, pairs in candidates))
    chosen = []
    while uncovered:
        options, pairs = max(candidates, key=lambda candidate: len(candidate[1] & uncovered))
        chosen.append(options)
        uncovered -= pairs
    return chosen
