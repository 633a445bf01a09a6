"""How a failing model is taken apart."""

from typing import get_args

import numpy as np

from seqconform.conformance.checks.check import Case
from seqconform.conformance.common.ablations import other_configs, zeroing
from seqconform.conformance.common.model_checks import on_every_route
from seqconform.conformance.search.diagnosis import Ablations, Config, Neighbours, Silence, Stage
from seqconform.conformance.thretnet.model import EQUATIONS
from seqconform.conformance.thretnet.weights import model_weights, silenced
from seqconform.spec.tensor import Weights
from seqconform.spec.thretnet.config import LiftNorm, SecondEor, ThRetNetConfig
from seqconform.spec.thretnet.geometry import LAYERS


def _silencing(site: str) -> Silence:
    return lambda weights: silenced(weights, site)


def _stages(config: Config) -> list[Stage]:
    stages = [
        Stage("the embedding, the final norm or the decoder", zeroing()),
        Stage("class-phase attention", zeroing("class_table*")),
    ]
    for number in range(LAYERS):
        layer, name = f"layers.{number}", f"layer {number}"
        butterflies = (f"{layer}.write.*.key", f"{layer}.write.*.value", f"{layer}.output")
        stages += [
            Stage(
                f"{name}, retention, its shocks or its fixed bases",
                _silencing(f"{layer}.memory_out"),
            ),
            Stage(f"{name}, selection among the banks", zeroing(f"{layer}.meta_query*")),
            Stage(f"{name}, butterflies", zeroing(*butterflies)),
            Stage(f"{name}, lifts or reductions", zeroing(f"{layer}.*lift", f"{layer}.reduction")),
            Stage(f"{name}, MLP", _silencing(f"{layer}.mlp_out")),
        ]
    return stages


def _with_config(case: Case, config: ThRetNetConfig) -> Case:
    """The weights follow from the case's seed. The tokens keep their EORs."""
    tokens, old = case["tokens"], case["config"]
    after_eor = (tokens - old["eor"] - 1) % old["vocab"] % (config.vocab - 1)
    words = (config.eor + 1 + after_eor) % config.vocab
    tokens = np.where(tokens == old["eor"], config.eor, words)
    return case | {"config": config.model_dump(), "tokens": tokens}


def _neighbours(case: Case) -> Neighbours:
    config = case["config"]
    values = {
        "vocab": [{"vocab": 17 + (config["vocab"] == 17), "eor": min(config["eor"], 16)}],
        "classes": [12 + (config["classes"] == 12)],
        "eor": [int(config["eor"] == 0)],
        "second_eor": list(get_args(SecondEor)),
        "lift_norm": list(get_args(LiftNorm)),
    }
    for name, configs in other_configs("thretnet", config, values):
        yield name, ([_with_config(case, each)] for each in configs)


def _unaltered_weights(case: Case) -> Weights:
    return model_weights(case["config"], case["seed"], faint=case.get("faint", False))


ABLATIONS = Ablations(on_every_route(EQUATIONS), _stages, _neighbours, _unaltered_weights)
