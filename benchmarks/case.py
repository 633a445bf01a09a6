"""What a benchmark case is made of."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

SUBJECT, REFERENCE, FLOOR = "compiled", "reference", "floor"

Outputs = Mapping[str, Tensor]
Timed = Callable[[], Any]
Prepare = Callable[[], Timed]  # untimed work, such as a prefill, before each timed call


def ready(timed: Timed) -> Prepare:
    """For a call that needs no preparation."""
    return lambda: timed


@dataclass(frozen=True)
class Setup:
    """What the command line chose."""

    device: torch.device
    authors: bool = False  # whether there is a checkout of the Prizma authors' code
    smoke: bool = False
    runtimes: tuple[str, ...] = ()  # which of ggml and onnxruntime are installed

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    def length(self, tokens: int) -> int:
        return max(tokens // 16, 4) if self.smoke else tokens


@dataclass(frozen=True)
class Contender:
    """One implementation, under each of the settings that may be its best."""

    name: str
    settings: Mapping[str, Prepare]
    outputs: Callable[[Any], Outputs] = dict  # what a timed call returned, in the common layout


@dataclass(frozen=True)
class Target:
    """`compiled` is to be `speedup` times as fast as the fastest of `peers`."""

    speedup: float
    peers: tuple[str, ...]


@dataclass(frozen=True)
class Case:
    title: str
    contenders: Sequence[Contender]  # `compiled`, `reference` and any other peers
    floor: Contender
    target: Target | None
    steps: int = 1  # a decoding case is reported per token
    trains: bool = False
    # Over the RMS of `reference`'s outputs. It only shows that all did the same job: the suite's
    # limits are the strict ones.
    largest_error: float = 1e-3
