"""What `compiled` compiles, and for how long, in a new process whose caches are empty."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import torch

from benchmarks import models, prizma, thretnet
from benchmarks.case import SUBJECT, Setup
from benchmarks.results import Claim
from benchmarks.timing import Stopwatch
from seqconform.models import PrismeConfig

MOST_SECONDS = 60
FIRST_LENGTH, NEW_LENGTHS, STEPS = 24, (1, 2, 7, 65, 130), 3
CACHES = ("XDG_CACHE_HOME", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
CONFIGS = {
    "prizma": prizma.CONFIG,
    "prisme": PrismeConfig(vocab=256, n_layers=1).model_dump(),
    "thretnet": thretnet.CONFIG,
}


def binaries(folder: Path) -> int:
    return sum(path.suffix in (".so", ".cubin") for path in folder.rglob("*"))


def _exercise(model: Any, length: int, setup: Setup) -> None:
    """Forward with and without gradients, backward, prefill and decoding."""
    tokens = models.draw_tokens(256, 1, length + STEPS, setup)
    row = tokens[:, :length]
    model.forward(row).sum().backward()
    with torch.no_grad():
        model.forward(row)
        models.decode(model, row, tokens[:, length:])()()["last logits"].cpu()


def _measure(architecture: str, setup: Setup, folder: Path) -> tuple[float, int, int]:
    """Seconds that the first use takes beyond the second; binaries built by it, and later."""
    os.environ.update({variable: str(folder / variable) for variable in CACHES})
    torch.manual_seed(0)
    config = CONFIGS[architecture]
    build = models.operation(SUBJECT, f"{architecture}.model")
    weights = models.draw_weights(architecture, config, setup)
    if architecture == "prisme":
        weights["controller.heads.bias"][0] = 1  # so that the editor runs
    marks = [perf_counter()]
    for _ in range(2):
        model = build(config, weights)
        _exercise(model, FIRST_LENGTH, setup)
        marks.append(perf_counter())
    at_first = binaries(folder)
    for length in NEW_LENGTHS:
        _exercise(model, length, setup)
    return 2 * marks[1] - marks[0] - marks[2], at_first, binaries(folder) - at_first


def cold_start(name: str, setup: Setup, watch: Stopwatch) -> list[Claim]:
    spawn = multiprocessing.get_context("spawn")
    with TemporaryDirectory() as folder, ProcessPoolExecutor(1, spawn) as process:
        run = process.submit(_measure, name.split(".")[0], setup, Path(folder))
        seconds, at_first, later = run.result()
    return [
        Claim(
            name=name,
            title="cold compile for forward, backward, prefill and decode",
            measured=seconds,
            limit=MOST_SECONDS,
            unit=" s",
            detail=f"binaries built: {at_first}",
        ),
        Claim(
            name=name,
            title="binaries built for new lengths and positions",
            measured=later,
            limit=0,
            unit="",
            detail=f"lengths {', '.join(map(str, NEW_LENGTHS))} after {FIRST_LENGTH}",
        ),
    ]
