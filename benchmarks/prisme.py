"""PRISME's cases."""

import functools
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from benchmarks import models
from benchmarks.case import REFERENCE, Case, Contender, Outputs, Setup, Target
from benchmarks.floors import Product, products_floor
from benchmarks.scans import TRANSFORMERS
from seqconform.impls.reference.prisme import catalog
from seqconform.models import PRESETS
from seqconform.spec.prisme.actions import STOP
from seqconform.spec.prisme.config import BUDGET_CAP, EDITOR_BLOCKS

LENGTH, STEPS, MEAN_EDITS, TRAINING_BATCH = 256, 16, 2, 4
TIRING = 3  # spreads the positions over every depth from 0 to 8


class _Llama:
    """transformers' Llama behind the methods of a model."""

    def __init__(
        self, config: Mapping[str, Any], weights: Mapping[str, Tensor], attention: str
    ) -> None:
        from transformers import AutoModelForCausalLM

        from seqconform.impls.third_party.transformers_llama import llama_config, llama_weights

        with weights["backbone.norm.weight"].device:
            self.module = AutoModelForCausalLM.from_config(
                llama_config(config), attn_implementation=attention
            ).eval()
        head = {"lm_head.weight": weights["backbone.embed_tokens.weight"]}
        self.module.load_state_dict(llama_weights(weights) | head)

    def init_state(self, batch: int) -> None:
        return None

    def extend(self, tokens: Tensor, state: Any) -> tuple[Tensor, Any]:
        result = self.module(tokens, past_key_values=state, use_cache=True)
        return result.logits, result.past_key_values

    step = extend

    def prefill(self, tokens: Tensor, mask: Tensor) -> tuple[Tensor, None]:
        """For training, with pads on the right, so it keeps no cache."""
        return self.module(tokens, attention_mask=mask, use_cache=False).logits, None

    def generate(self, tokens: Tensor, count: int, mask: Tensor) -> Tensor:
        options = {"max_new_tokens": count, "eos_token_id": None, "pad_token_id": 0}
        return self.module.generate(tokens, attention_mask=mask.long(), **options)

    def trainable(self) -> dict[str, Tensor]:
        return dict(self.module.named_parameters())


def config_at(setup: Setup, budget: int) -> dict[str, Any]:
    smaller = {"vocab": 512, "n_layers": 2} if setup.smoke else {}
    return PRESETS["103M"].model_dump() | smaller | {"max_budget": budget}


def with_llama(config: Mapping[str, Any], setup: Setup) -> models.Models:
    weights = models.draw_weights("prisme", config, setup)
    built = models.build_pair("prisme", config, weights)
    built[TRANSFORMERS] = {
        f"{kind} attention": _Llama(config, weights, kind) for kind in ("sdpa", "eager")
    }
    return built


def _backbones(setup: Setup, length: int) -> tuple[models.Models, Tensor]:
    config = config_at(setup, budget=0)
    return with_llama(config, setup), models.draw_tokens(config["vocab"], 1, length, setup)


def prefill(setup: Setup) -> Case:
    built, tokens = _backbones(setup, setup.length(LENGTH))
    title = f"PRISME 103M, budget 0: prefill of {tokens.shape[1]}"
    target = Target(1.2, (TRANSFORMERS,))
    return models.row_case(title, models.prefill, built, tokens, target, setup)


def train(setup: Setup) -> Case:
    config = config_at(setup, budget=0)
    built = models.build_pair("prisme", config, models.draw_weights("prisme", config, setup))
    tokens = models.draw_tokens(config["vocab"], TRAINING_BATCH, setup.length(LENGTH), setup)
    title = f"PRISME 103M, budget 0: training step, B{TRAINING_BATCH} T{tokens.shape[1]}"
    return models.row_case(title, models.train, built, tokens, None, setup)


def decode(setup: Setup) -> Case:
    length = setup.length(LENGTH)
    built, tokens = _backbones(setup, length + setup.length(STEPS))
    title, target = f"PRISME 103M, budget 0: step after {length}", Target(2, (TRANSFORMERS,))
    prompt, steps = tokens[:, :length], tokens[:, length:]
    return models.decode_case(title, models.decode, built, prompt, steps, target, setup)


def _actions(model: Any, hidden: Tensor) -> Tensor:
    return model.workspace(hidden, model.init_state(1).bank)[1].actions


@torch.no_grad()
def _calibrate(model: Any, hidden: Tensor) -> None:
    """Bring a reference model's controller to a mean of MEAN_EDITS, at a mix of depths."""
    controller, width = model.controller, model.config.workspace_width
    # Untrained, a position stops at once or never. This lowers the predicted gain at each step.
    controller.in_proj.weight[:, width] = -TIRING * controller.heads.weight[0]
    low, high = -1.0, 1.0
    for _ in range(16):
        controller.heads.bias[0] = middle = (low + high) / 2
        mean = float((_actions(model, hidden) != STOP).sum(-1).float().mean())
        if abs(mean - MEAN_EDITS) < 0.05:
            return
        low, high = (middle, high) if mean < MEAN_EDITS else (low, middle)
    raise RuntimeError(f"no bias gives a mean of {MEAN_EDITS} edits; the last gave {mean}")


def _workspace_products(config: Mapping[str, Any], actions: Tensor) -> list[Product]:
    """The dense layers that these actions need, with nothing computed twice or after a STOP."""
    d, w, hidden = config["d_model"], config["workspace_width"], config["workspace_ff"]
    edits = (actions != STOP).sum(-1)
    positions, edited = edits.numel(), int(edits.count_nonzero())
    decisions = int((edits + 1).clamp(max=BUDGET_CAP).sum())
    members = int(catalog.sizes(actions).sum())

    def mlp(rows: int) -> list[Product]:
        return [Product(rows, w, 2 * hidden), Product(rows, hidden, w)]

    bank = [Product(positions, d, 3 * w)]
    controller = [Product(2 * positions + members, w, w), *mlp(decisions)]
    snapshots = [Product(edited + members, w, 2 * w)]
    editor = [Product(members, w, 4 * w), *mlp(members)] * EDITOR_BLOCKS
    readout = [Product(edited, w, 2 * w), Product(edited, w, d)]
    return bank + controller + snapshots + editor + readout


def workspace(setup: Setup) -> Case:
    config = config_at(setup, BUDGET_CAP) | {"vocab": 2, "n_layers": 1}  # neither reaches it
    hidden = torch.randn(1, setup.length(LENGTH), config["d_model"], device=setup.device)
    weights = models.draw_weights("prisme", config, setup)
    calibrated = models.operation(REFERENCE, "prisme.model")(config, weights)
    _calibrate(calibrated, hidden)
    with torch.no_grad():
        actions = _actions(calibrated, hidden)

    def outputs(results: Any) -> Outputs:
        return {"correction": results[0] - hidden, "actions": results[1].actions}

    def prepare(model: Any) -> Any:
        return functools.partial(model.workspace, hidden, model.init_state(1).bank)

    built = models.build_pair("prisme", config, calibrated.state_dict())
    mean = (actions != STOP).sum() / hidden.shape[1]
    return Case(
        f"PRISME 103M: workspace alone, T{hidden.shape[1]}, {mean:.2f} edits of {BUDGET_CAP}",
        [
            Contender(
                who, {key: functools.partial(prepare, it) for key, it in each.items()}, outputs
            )
            for who, each in built.items()
        ],
        products_floor(_workspace_products(config, actions), setup),
        None if setup.on_gpu else Target(3, (REFERENCE,)),
    )
