"""What the cases of all three language models share."""

import functools
import importlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from benchmarks.case import REFERENCE, SUBJECT, Case, Contender, Prepare, Setup, Target, ready
from benchmarks.floors import DenseLayers, products_floor, reading_floor, with_gradients

Models = Mapping[str, Mapping[str, Any]]  # by contender, and then by setting
DEFAULT = "default"
COMPARED_TOKENS = 4  # of a generation: in a long one, rounding is likely to flip a close choice
GPU_TRAIN_TARGET, GPU_DECODE_TARGET = Target(1.5, (REFERENCE,)), Target(5, (REFERENCE,))


def operation(implementation: str, name: str) -> Callable[..., Any]:
    architecture = name.split(".")[0]
    adapter = importlib.import_module(f"seqconform.impls.{implementation}.{architecture}.adapter")
    return adapter.OPERATIONS[name]


def draw_weights(architecture: str, config: Mapping[str, Any], setup: Setup) -> dict[str, Tensor]:
    """Initial weights, with noise where they are all zero, so that no path is silent."""
    weights = operation(REFERENCE, f"{architecture}.init")(config, 0)
    for tensor in weights.values():
        if tensor.is_floating_point() and not tensor.any():
            tensor.normal_(std=0.02)
    return {name: tensor.to(setup.device) for name, tensor in weights.items()}


def build_pair(
    architecture: str, config: Mapping[str, Any], weights: Mapping[str, Tensor]
) -> dict[str, dict[str, Any]]:
    return {
        who: {DEFAULT: operation(who, f"{architecture}.model")(config, weights)}
        for who in (SUBJECT, REFERENCE)
    }


def contenders(models: Models, call: Callable[[Any], Prepare]) -> list[Contender]:
    return [
        Contender(who, {setting: call(model) for setting, model in settings.items()})
        for who, settings in models.items()
    ]


def any_reference(models: Models) -> Any:
    return next(iter(models[REFERENCE].values()))


def forward(model: Any, tokens: Tensor) -> Prepare:
    return ready(lambda: {"logits": model.forward(tokens)})


def prefill(model: Any, tokens: Tensor) -> Prepare:
    return ready(lambda: {"logits": model.extend(tokens, model.init_state(len(tokens)))[0]})


def train(model: Any, tokens: Tensor, mask: Tensor | None = None) -> Prepare:
    """Forward, loss, backward and AdamW. At a rate of 0, every call sees the same weights."""
    parameters = model.trainable()
    optimizer = torch.optim.AdamW(parameters.values(), lr=0.0, fused=True)
    following = tokens.roll(-1, dims=1).flatten()
    if mask is not None:
        following = following.masked_fill(~mask.flatten(), -100)  # which the loss ignores

    def step() -> dict[str, Tensor]:
        optimizer.zero_grad()
        logits = model.forward(tokens) if mask is None else model.prefill(tokens, mask)[0]
        loss = F.cross_entropy(logits.flatten(0, 1), following)
        loss.backward()
        optimizer.step()
        gradients = {name: it.grad for name, it in parameters.items() if it.grad is not None}
        return {"loss": loss.detach(), **gradients}

    return ready(step)


def by_loss_alone(case: Case) -> Case:
    """A training case whose gradients are not compared."""
    only = [replace(it, outputs=lambda found: {"loss": found["loss"]}) for it in case.contenders]
    return replace(case, contenders=only)


def _steps(model: Any, tokens: Tensor, state: Any) -> tuple[Tensor, Any]:
    for token in tokens.split(1, dim=1):
        logits, state = model.step(token, state)
    return logits, state


def _state_after(model: Any, prompt: Tensor) -> Any:
    extend = getattr(model, "extend", functools.partial(_steps, model))
    return extend(prompt, model.init_state(len(prompt)))[1]


def decode(model: Any, prompt: Tensor, tokens: Tensor) -> Prepare:
    """Steps through `tokens` after an untimed prompt, which each call needs afresh."""

    def prepare() -> Callable[[], dict[str, Tensor]]:
        state = _state_after(model, prompt)
        return lambda: {"last logits": _steps(model, tokens, state)[0]}

    return prepare


def generate(model: Any, prompt: Tensor, tokens: Tensor) -> Prepare:
    """One greedy `generate` after an untimed prompt, from the first of `tokens` and for as many.

    So the model takes as many steps as in `decode`. A peer without `generate` gets a bare loop.
    """
    first, count = tokens[:, :1], tokens.shape[1]

    def run(state: Any) -> dict[str, Tensor]:
        if hasattr(model, "generate"):
            rows = model.generate(first, count, state=state)
        else:
            columns = [first]
            for _ in range(count):
                logits, state = model.step(columns[-1], state)
                columns.append(logits.argmax(-1))
            rows = torch.cat(columns, dim=1)
        if rows.shape[1] <= count:
            raise RuntimeError(f"generation ended after {rows.shape[1] - 1} of {count} tokens")
        return {"first tokens": rows[:, : 1 + COMPARED_TOKENS]}

    return lambda: functools.partial(run, _state_after(model, prompt))


def row_case(
    title: str,
    call: Callable[[Any, Tensor], Prepare],
    models: Models,
    tokens: Tensor,
    target: Target | None,
    setup: Setup,
) -> Case:
    """A case of `forward`, `prefill` or `train`. Its target is for the CPU."""
    trains = call is train
    with torch.no_grad(), DenseLayers() as dense:
        any_reference(models).forward(tokens)
    return Case(
        title,
        contenders(models, lambda model: call(model, tokens)),
        products_floor(with_gradients(dense.products) if trains else dense.products, setup),
        (GPU_TRAIN_TARGET if trains else None) if setup.on_gpu else target,
        trains=trains,
    )


def decode_case(
    title: str,
    call: Callable[[Any, Tensor, Tensor], Prepare],
    models: Models,
    prompt: Tensor,
    tokens: Tensor,
    target: Target,
    setup: Setup,
) -> Case:
    """A case of `decode` or `generate`."""
    with torch.no_grad():
        one_step = decode(any_reference(models), prompt, tokens[:, :1])()
        with DenseLayers() as dense:
            one_step()
    steps = tokens.shape[1]
    return Case(
        title,
        contenders(models, lambda model: call(model, prompt, tokens)),
        reading_floor(sum(dense.weights.values()), steps, setup),
        GPU_DECODE_TARGET if setup.on_gpu else target,
        steps=steps,
    )


def draw_tokens(vocab: int, batch: int, length: int, setup: Setup) -> Tensor:
    """Ids from 1, since 0 is ThRetNet's EOR."""
    return torch.randint(1, vocab, (batch, length), device=setup.device)
