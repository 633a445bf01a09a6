"""How a failing model is taken apart."""

from typing import Any

import numpy as np

from seqconform.conformance.checks.check import Case
from seqconform.conformance.common.ablations import other_configs, refitted, zeroing
from seqconform.conformance.common.model_checks import on_every_route
from seqconform.conformance.common.weights import replaced
from seqconform.conformance.numerics.comparator import rms
from seqconform.conformance.prisme.model import EQUATIONS
from seqconform.conformance.prisme.weights import draw_weights, favouring
from seqconform.conformance.search.diagnosis import Ablations, Config, Neighbours, Stage
from seqconform.spec.prisme.config import PrismeConfig
from seqconform.spec.prisme.equations.workspace import GAIN
from seqconform.spec.tensor import Weights

_FREE = {"cost_weight": 0.0, "risk_weight": 0.0}


def _always_one_edit(weights: Weights) -> Weights:
    copies = {name: array.copy() for name, array in weights.items() if "backbone" not in name}
    return {**weights, **favouring(copies, 0, rms(copies["bank.slot_embed.weight"]) or 1)}


def _stages(config: Config) -> list[Stage]:
    stages = [Stage("the embedding, the final norm or the head", zeroing())]
    for layer in range(config["n_layers"]):
        for name, output in (("attention", "self_attn.o_proj"), ("MLP", "mlp.down_proj")):
            stages.append(Stage(f"layer {layer}, {name}", zeroing(f"*.layers.{layer}.{output}*")))
    return [
        *stages,
        Stage("the first slots, the editor's write or the readout", zeroing("readout.out_proj*")),
        Stage("the editor's attention to the bank", zeroing("editor.cross_attn.o_proj*")),
        Stage("the editor's attention over the slots", zeroing("editor.slot_attn.o_proj*")),
        Stage("the editor's MLP", zeroing("editor.mlp.down_proj*")),
        Stage("the controller, or an action other than SINGLE_0", _always_one_edit, _FREE),
    ]


def _with_config(case: Case, config: PrismeConfig) -> list[Case]:
    """Any change may make every position stop, so one of the cases has a gain that forbids it."""
    cases = refitted(case, "config", config, lambda config, rng: draw_weights(rng, config))
    eager = replaced(
        cases[-1]["weights"], lambda bias: bias + 10 * (np.arange(4) == GAIN), "*heads.bias"
    )
    return [*cases, cases[-1] | {"weights": eager}]


def _neighbours(case: Case) -> Neighbours:
    config = case["config"]
    heads, size = config["n_heads"], config["head_dim"]
    values: dict[str, Any] = {
        "vocab": (29, 13),
        "n_layers": (1, 2),
        "n_heads": [{"n_heads": n, "n_kv_heads": 1, "d_model": n * size} for n in (2, 3)],
        "n_kv_heads": (1, heads),
        "head_dim": [{"head_dim": n, "d_model": heads * n} for n in (4, 8)],
        "d_ff": (11, 37),
        "workspace_width": (6, 12, 2 * config["workspace_heads"]),
        "workspace_heads": (1, 2),
        "workspace_ff": (9, 21),
        "max_budget": (0, 1, 2),
        "eta_max": (1.0, 0.25),
        "clip": (config["clip"] / 4, config["clip"] * 64),
        "cost_weight": (0.0, 0.1),
        "risk_weight": (0.0, 0.3),
    }
    for name, configs in other_configs("prisme", config, values):
        yield name, (_with_config(case, each) for each in configs)


ABLATIONS = Ablations(on_every_route(EQUATIONS), _stages, _neighbours)
