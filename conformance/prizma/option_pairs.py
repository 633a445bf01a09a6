"""A short list of configs in which every two options are at work together at least once.

Independent draws would need hundreds of cases for that, as some options switch others off.
"""

import itertools
import random
from collections.abc import Mapping
from typing import Any

Setting = tuple[str, Any]

_WRITE_GATES = {"decoupled_gate", "surprise_gate"}
_MEMORY = _WRITE_GATES | {
    "feat_map",
    "precision_gate",
    "n_delta",
    "write_mode",
    "gated",
    "state_norm",
}
_SWITCHES_OFF: dict[Setting, set[str]] = {
    ("use_workspace", False): _MEMORY | {"use_window"},  # without both, no token sees another
    ("use_window", False): {"banded_window", "use_workspace"},
    ("n_delta", 2): _WRITE_GATES | {"feat_map"},
    ("write_mode", "additive"): _WRITE_GATES,
}
# The default of each comes first.
SETTINGS: dict[str, tuple[Any, ...]] = {
    "feat_map": ("none", "quad2", "quad2_lowrank", "rand_linear"),
    "precision_gate": ("input", "uniform"),
    "write_mode": ("delta", "additive"),
    "n_delta": (1, 2),
    "short_conv": (4, 0),
    **dict.fromkeys(("use_workspace", "use_window", "route_readout"), (True, False)),
    **dict.fromkeys(("rope", "gated", "learned_pos", "out_gate", "state_norm"), (False, True)),
    **dict.fromkeys(("banded_window", "decoupled_gate", "surprise_gate"), (False, True)),
}


def pairs_at_work(options: Mapping[str, Any]) -> set[tuple[Setting, Setting]]:
    """The pairs of non-default settings of which no third one switches either off."""
    chosen = [
        (name, options[name]) for name, values in SETTINGS.items() if options[name] != values[0]
    ]
    if not (options["use_workspace"] or options["use_window"]):
        return set()
    return {
        pair
        for pair in itertools.combinations(chosen, 2)
        if not any(
            name in _SWITCHES_OFF.get(third, ())
            for third in chosen
            if third not in pair
            for name, _ in pair
        )
    }


def covering(fixed: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Chosen greedily from a pool that is the same in every run."""
    rng = random.Random(0)
    pool = [
        {
            name: fixed.get(name, values[int(rng.random() * len(values))])
            for name, values in SETTINGS.items()
        }
        for _ in range(600)
    ]
    candidates = [(options, pairs_at_work(options)) for options in pool]
    uncovered = set().union(*(pairs for _, pairs in candidates))
    chosen = []
    while uncovered:
        options, pairs = max(candidates, key=lambda candidate: len(candidate[1] & uncovered))
        chosen.append(options)
        uncovered -= pairs
    return chosen
