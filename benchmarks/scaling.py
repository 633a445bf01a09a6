"""How `compiled` takes ten times the length."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from benchmarks import models, prizma, thretnet
from benchmarks.case import SUBJECT, Prepare, Setup
from benchmarks.results import Claim, Spread
from benchmarks.timing import Entry, Stopwatch

LENGTH, FACTOR, STEPS = 512, 10, 64
MOST_GROWTH = 12
FLAT = 1.2


def growth(
    name: str,
    title: str,
    pair: tuple[Prepare, Prepare],
    limit: float,
    watch: Stopwatch,
    *,
    memory: bool = False,
) -> list[Claim]:
    """The second call's time over the first one's, and optionally the same of their memory."""
    short, long = (Entry("", prepare, watch.threads[-1]) for prepare in pair)
    for entry in (short, long):
        watch.call(entry)
    samples = watch.interleave({"short": short, "long": long})
    ratio = Spread.of_ratios(samples["long"], samples["short"])
    times = " and ".join(f"{1e3 * Spread.of(each).median:,.1f}" for each in samples.values())
    found = {"time": (ratio.median, f"{times} ms; {ratio.least:.2f} to {ratio.most:.2f} by round")}
    if memory and (less := watch.peak_bytes(short)) and (more := watch.peak_bytes(long)):
        found["memory"] = (more / less, f"{less / 2**20:,.1f} and {more / 2**20:,.1f} MiB")
    return [
        Claim(
            name=name, title=f"{title}: {what}", measured=it, limit=limit, unit="×", detail=detail
        )
        for what, (it, detail) in found.items()
    ]


def _scaling(
    architecture: str,
    config: Mapping[str, Any],
    draw_row: Callable[[int], Tensor],
    name: str,
    setup: Setup,
    watch: Stopwatch,
) -> list[Claim]:
    weights = models.draw_weights(architecture, config, setup)
    model = models.operation(SUBJECT, f"{architecture}.model")(config, weights)
    short, long = (draw_row(setup.length(LENGTH) * factor) for factor in (1, FACTOR))
    steps = models.draw_tokens(config["vocab"], 1, setup.length(STEPS), setup)
    lengths = f"{long.shape[1]} tokens against {short.shape[1]}"
    forward = models.forward(model, short), models.forward(model, long)
    decode = models.decode(model, short, steps), models.decode(model, long, steps)
    with torch.inference_mode():
        return [
            *growth(name, f"forward on {lengths}", forward, MOST_GROWTH, watch, memory=True),
            *growth(name, f"{steps.shape[1]} steps after {lengths}", decode, FLAT, watch),
        ]


def of_prizma(name: str, setup: Setup, watch: Stopwatch) -> list[Claim]:
    def draw_row(length: int) -> Tensor:
        return models.draw_tokens(prizma.CONFIG["vocab"], 1, length, setup)

    return _scaling("prizma", prizma.CONFIG, draw_row, name, setup, watch)


def of_thretnet(name: str, setup: Setup, watch: Stopwatch) -> list[Claim]:
    def draw_row(length: int) -> Tensor:
        return thretnet.draw_row(length, setup)

    return _scaling("thretnet", thretnet.CONFIG, draw_row, name, setup, watch)
