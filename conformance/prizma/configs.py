"""Prizma's options: the values to draw, and configs that set any few of them to work together."""

import functools
import itertools
import random
import warnings
from collections.abc import Mapping
from typing import Any

from seqconform.spec.prizma.config import IneffectiveOptionWarning, PrizmaConfig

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

# The options for which the source's own `step` is right. The others have clauses of their own.
HONOURED: Options = {
    "write_mode": "delta",
    "use_workspace": True,
    "use_window": True,
    "surprise_mode": "norm",
}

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


def at_work(options: Mapping[str, Any], strength: int) -> set[tuple[Setting, ...]]:
    """The sets of `strength` settings, defaults too, of which no other switches any off."""
    if not (options["use_workspace"] or options["use_window"]):
        return set()
    settings = [(name, options[name]) for name in SETTINGS]
    switches = [
        (setting, _SWITCHES_OFF[setting]) for setting in settings if setting in _SWITCHES_OFF
    ]
    return {
        chosen
        for chosen in itertools.combinations(settings, strength)
        if not any(
            name in off for switch, off in switches if switch not in chosen for name, _ in chosen
        )
    }


@functools.cache
def covering(strength: int, *, honoured: bool = False) -> list[dict[str, Any]]:
    """A covering array: any `strength` settings are at work together in one of these configs.

    Independent draws would need thousands of cases for that, as some options switch others off.
    Each config starts from a combination that is still missing, and is the best of a few such.
    """
    rng, fixed = random.Random(0), HONOURED if honoured else {}
    choices = {name: (fixed[name],) if name in fixed else each for name, each in SETTINGS.items()}
    plain = {name: each[0] for name, each in choices.items()}
    combinations = itertools.combinations(choices, strength)
    missing = {
        chosen: None
        for names in combinations
        for values in itertools.product(*map(choices.get, names))  # type: ignore[arg-type]
        if _is_at_work(chosen := tuple(zip(names, values, strict=True)), plain)
    }
    rows = []
    while missing:
        needed = dict(next(iter(missing)))
        candidates = [
            {name: rng.choice(each) for name, each in choices.items()} | needed for _ in range(12)
        ]
        candidates += [
            row | {name: plain[name] for name, _ in _SWITCHES_OFF} | needed
            for row in candidates[:6]
        ]
        options = max(candidates, key=lambda row: len(missing.keys() & at_work(row, strength)))
        rows.append(options)
        for chosen in at_work(options, strength):
            missing.pop(chosen, None)
    return rows


def _is_at_work(chosen: tuple[Setting, ...], plain: Mapping[str, Any]) -> bool:
    options = {**plain, **dict(chosen)}
    return bool(options["use_workspace"] or options["use_window"])
