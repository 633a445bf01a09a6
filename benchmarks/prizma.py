"""The Prizma-Seq model's cases."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from benchmarks import models
from benchmarks.case import REFERENCE, Case, Setup, Target
from benchmarks.scans import AUTHORS
from seqconform.impls.third_party import prizma_authors
from seqconform.models import PrizmaConfig

CONFIG = PrizmaConfig(vocab=256, d_model=256, n_layers=4, n_heads=4, gated=True).model_dump()
TITLE = "Prizma, d256, 4 layers, 4 heads, gated"
BATCH, LENGTH, PROMPT, STEPS = 2, 1024, 16, 64
# Options that change the speed and no result.
SETTINGS = {
    f"chunk {chunk}, {window} window": {"chunk": chunk, "banded_window": window == "banded"}
    for chunk in (32, 64, 128)
    for window in ("banded", "full")
}


class _AuthorsModel(prizma_authors.Model):
    """On the device of its weights."""

    def __init__(self, config: Mapping[str, Any], weights: Mapping[str, Tensor]) -> None:
        super().__init__(config, weights)
        self.device = weights["tok.weight"].device
        self.module.to(self.device)

    def init_state(self, batch: int) -> Any:
        return self.module.init_state(batch, self.device)


def _models(setup: Setup, settings: Mapping[str, Mapping[str, Any]]) -> models.Models:
    weights = models.draw_weights("prizma", CONFIG, setup)
    built = models.build_pair("prizma", CONFIG, weights)
    peers = {REFERENCE: models.operation(REFERENCE, "prizma.model")}
    if setup.authors:
        peers[AUTHORS] = _AuthorsModel
    for who, build in peers.items():
        built[who] = {name: build({**CONFIG, **it}, weights) for name, it in settings.items()}
    return built


def rows(setup: Setup, trains: bool = False) -> Case:
    tokens = models.draw_tokens(CONFIG["vocab"], BATCH, setup.length(LENGTH), setup)
    what, call = ("training step", models.train) if trains else ("forward", models.forward)
    title = f"{TITLE}: {what}, B{BATCH} T{tokens.shape[1]}"
    target = Target(2, (AUTHORS,))
    return models.row_case(title, call, _models(setup, SETTINGS), tokens, target, setup)


def decode(setup: Setup, generates: bool = True) -> Case:
    tokens = models.draw_tokens(CONFIG["vocab"], 1, PROMPT + setup.length(STEPS), setup)
    built, target = _models(setup, {models.DEFAULT: {}}), Target(4, (AUTHORS,))
    prompt, steps = tokens[:, :PROMPT], tokens[:, PROMPT:]
    what, call = (
        (f"generate {steps.shape[1]}", models.generate) if generates else ("step", models.decode)
    )
    return models.decode_case(f"{TITLE}: {what}, B1", call, built, prompt, steps, target, setup)
