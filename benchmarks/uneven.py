"""Batches whose rows differ in length: beside equal ones, and beside transformers' Llama."""

import functools
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from benchmarks import models, prisme, prizma, thretnet
from benchmarks.case import SUBJECT, Case, Prepare, Setup, Target, ready
from benchmarks.floors import DenseLayers, products_floor, reading_floor, with_gradients
from benchmarks.results import Claim
from benchmarks.scaling import growth
from benchmarks.scans import TRANSFORMERS
from benchmarks.timing import Stopwatch

PROMPTS, MEAN_PROMPT, NEW_TOKENS = 16, 32, 32
TRAINING_ROWS, TRAINING_LENGTH = 4, 128
MOST_FOR_GENERATING, MOST_FOR_TRAINING = 1.3, 1.2
LLAMA_LAYERS = 4  # four contenders must fit in memory, with their optimizers
LLAMA_TITLE = f"PRISME 103M cut to {LLAMA_LAYERS} layers, budget 0"

Batch = tuple[Tensor, Tensor]  # tokens and their mask


def _llama_config(setup: Setup) -> dict[str, Any]:
    config = prisme.config_at(setup, budget=0)
    return config | {"n_layers": min(config["n_layers"], LLAMA_LAYERS)}


def _prompts(config: Mapping[str, Any], setup: Setup) -> tuple[Tensor, Batch]:
    """Equal prompts, and as many tokens in prompts of all different lengths, padded on the left."""
    count, mean = (4, 4) if setup.smoke else (PROMPTS, MEAN_PROMPT)
    lengths = mean + torch.arange(1 - count, count, 2, device=setup.device)
    longest = mean + count - 1
    tokens = models.draw_tokens(config["vocab"], count, longest, setup)
    if "eor" in config:  # ThRetNet then decodes in its reasoning region
        tokens[:, -1] = config["eor"]
    mask = torch.arange(longest, 0, -1, device=setup.device) <= lengths[:, None]
    return tokens[:, -mean:].clone(), (tokens, mask)


def _training_rows(config: Mapping[str, Any], setup: Setup, shortfall: int) -> Batch:
    """Each row is `shortfall` tokens shorter than the one before it, and padded on the right."""
    length = setup.length(TRAINING_LENGTH)
    tokens = models.draw_tokens(config["vocab"], TRAINING_ROWS, length, setup)
    if "eor" in config:
        tokens[:, [length // 4, length // 2]] = config["eor"]
    lengths = length - shortfall * torch.arange(TRAINING_ROWS, device=setup.device)
    return tokens, torch.arange(length, device=setup.device) < lengths[:, None]


def _generate(model: Any, tokens: Tensor, mask: Tensor | None, count: int) -> Prepare:
    """The prompts are timed too."""
    return ready(lambda: {"tokens": model.generate(tokens, count, mask=mask)[:, -count:]})


def against_equal_rows(name: str, setup: Setup, watch: Stopwatch) -> list[Claim]:
    architecture = name.partition(".")[0]
    configs = {"prizma": prizma.CONFIG, "thretnet": thretnet.CONFIG}
    config = configs.get(architecture) or _llama_config(setup)
    weights = models.draw_weights(architecture, config, setup)
    model = models.operation(SUBJECT, f"{architecture}.model")(config, weights)
    count, (equal, unequal) = setup.length(NEW_TOKENS), _prompts(config, setup)
    title = f"{count} tokens for {len(equal)} prompts of as many lengths, against equal ones"
    pair = _generate(model, equal, None, count), _generate(model, *unequal, count)
    claims = growth(name, title, pair, MOST_FOR_GENERATING, watch)
    # Few pads are the hardest case: they bring all the bookkeeping, and save no work.
    tokens, mask = _training_rows(config, setup, shortfall=1)
    title = f"a padded training step, B{len(tokens)} T{tokens.shape[1]}, against a full one"
    pair = models.train(model, tokens), models.train(model, tokens, mask)
    return claims + growth(name, title, pair, MOST_FOR_TRAINING, watch)


def _llama_target(setup: Setup) -> Target | None:
    return None if setup.on_gpu else Target(1, (TRANSFORMERS,))


def generate_beside_llama(setup: Setup) -> Case:
    config, count = _llama_config(setup), setup.length(NEW_TOKENS)
    built, (tokens, mask) = prisme.with_llama(config, setup), _prompts(config, setup)[1]
    call = functools.partial(_generate, tokens=tokens, mask=mask, count=count)
    weights = sum(each.numel() for each in models.any_reference(built).backbone.parameters())
    return Case(
        f"{LLAMA_TITLE}: generate {count} for {len(tokens)} prompts of as many lengths",
        models.contenders(built, call),
        reading_floor(weights, count, setup),
        _llama_target(setup),
        steps=count,
    )


def train_beside_llama(setup: Setup) -> Case:
    """The floor is the dense layers that `reference` runs, which leave out the pads."""
    config = _llama_config(setup)
    built = prisme.with_llama(config, setup)
    tokens, mask = _training_rows(config, setup, shortfall=setup.length(TRAINING_LENGTH) // 8)
    with torch.no_grad(), DenseLayers() as dense:
        models.any_reference(built).prefill(tokens, mask)
    case = Case(
        f"{LLAMA_TITLE}: training step, B{len(tokens)} T{tokens.shape[1]}, a fifth of it pads",
        models.contenders(built, functools.partial(models.train, tokens=tokens, mask=mask)),
        products_floor(with_gradients(dense.products), setup),
        _llama_target(setup),
        trains=True,
    )
    return models.by_loss_alone(case)  # Llama's gradients have other names
