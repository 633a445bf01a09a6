"""How a failing model is taken apart."""

from functools import partial
from typing import Any

import numpy as np

from seqconform.conformance.checks.check import Case
from seqconform.conformance.common.ablations import other_configs, refitted, zeroing
from seqconform.conformance.common.model_checks import on_every_route
from seqconform.conformance.common.weights import matching, replaced, zeroed
from seqconform.conformance.prizma.configs import OPTIONS, WIDTHS
from seqconform.conformance.prizma.model import EQUATIONS
from seqconform.conformance.prizma.weights import draw_weights
from seqconform.conformance.search.diagnosis import Ablations, Config, Neighbours, Stage
from seqconform.spec.tensor import Weights

_CLOSED = -60.0  # as a gate's logit


def _without_writes(block: str, weights: Weights) -> Weights:
    closed = partial(np.full_like, fill_value=_CLOSED)
    weights = zeroed(weights, f"{block}.W_beta*weight")
    return replaced(weights, closed, f"{block}.W_beta*bias", f"{block}.beta_logit")


def _without(pattern: str, weights: Weights) -> Weights:
    return {name: weights[name] for name in weights.keys() - matching(weights, pattern)}


def _stages(config: Config) -> list[Stage]:
    """A config field switches its part off in every layer, so such a part is named in layer 0."""
    switched = (
        Stage("layer 0, convolution", partial(_without, "*.conv.*"), {"short_conv": 0}),
        Stage("layer 0, RoPE", zeroing(), {"rope": False}),
        Stage("layer 0, output gate", partial(_without, "*.W_g.*"), {"out_gate": False}),
    )
    stages = [Stage("the embedding, the final norm or the head", zeroing())]
    for layer in range(config["n_layers"]):
        block = f"blocks.{layer}"
        rest = "mixer apart from its memory" if layer else "projections or window attention"
        stages += [
            Stage(f"layer {layer}, {rest}", zeroing(f"{block}.W_o.weight")),
            *(stage for stage in switched if not layer and any(map(config.get, stage.fields))),
            Stage(f"layer {layer}, memory", partial(_without_writes, block)),
            Stage(f"layer {layer}, MLP", zeroing(f"{block}.mlp.wo.weight")),
        ]
    return stages


def _neighbours(case: Case) -> Neighbours:
    values: dict[str, Any] = {
        "d_model": [width for width, _ in WIDTHS],
        "n_heads": [{"n_heads": heads, "d_model": width} for width, heads in WIDTHS],
        **OPTIONS,
        "learned_pos": [False, {"learned_pos": True, "max_len": case["tokens"].shape[1]}],
    }
    for name, configs in other_configs("prizma", case["options"], values):
        yield name, (refitted(case, "options", config, draw_weights) for config in configs)


ABLATIONS = Ablations(on_every_route(EQUATIONS), _stages, _neighbours)
