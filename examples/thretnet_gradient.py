"""Where a fresh ThRetNet's gradient grows, layer by layer, and what removes each cause."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import torch
import typer
from tabulate import tabulate
from torch import Tensor, nn

from examples.data import Sets
from examples.thretnet_median import (
    BATCH,
    CONFIG,
    COUNT,
    LARGEST,
    close_egress_shocks,
    make_rows,
    row_loss,
)
from seqconform.models import CompiledThRetNetLM, ThRetNetLM


def soften_head_norm(model: ThRetNetLM) -> None:
    """For the diagnosis only: the document fixes this epsilon at 1e-5."""
    model.kernels.rms_epsilon = 1e-2


CHANGES: dict[str, Callable[[ThRetNetLM], object]] = {
    "fresh": lambda model: None,
    "float64": lambda model: model.double(),
    "ε = 1e-2": soften_head_norm,
    "shocks closed": close_egress_shocks,
}


def measure(model: ThRetNetLM, rows: Tensor) -> dict[str, float]:
    """The gradient's norm in the weights and at each layer's input, and that input's RMS."""
    inputs = defaultdict(list)  # a layer runs once for each of the four branches

    def keep(index: int, _layer: nn.Module, arguments: tuple[Any, ...]) -> None:
        _branch, _form, stream, *_ = arguments
        stream.retain_grad()
        inputs[index].append(stream)

    hooks = [it.register_forward_pre_hook(partial(keep, n)) for n, it in enumerate(model.layers)]
    model.zero_grad()
    row_loss(model, rows).backward()
    for hook in hooks:
        hook.remove()

    def norm(tensors: list[Tensor]) -> float:
        return nn.utils.get_total_norm([x.grad for x in tensors if x.grad is not None]).item()

    def rms(tensors: list[Tensor]) -> float:
        return torch.cat(tensors, 1).square().mean().sqrt().item()

    return {
        "gradient in all weights": norm(list(model.parameters())),
        **{f"gradient into layer {n}": norm(streams) for n, streams in inputs.items()},
        **{f"RMS into layer {n}": rms(streams) for n, streams in inputs.items()},
    }


def main(seed: int = 0, batches: int = 5) -> None:
    """Print the medians over batches of the median task."""
    sets, generator = Sets(LARGEST, COUNT), torch.Generator().manual_seed(seed)
    data = [make_rows(sets.batch(BATCH, generator), generator) for _ in range(batches)]
    table: dict[str, list[float]] = defaultdict(list)
    for name, change in CHANGES.items():
        model = CompiledThRetNetLM.from_seed(CONFIG, seed)
        change(model)
        results = [measure(model, rows) for rows in data]
        norms = ", ".join(f"{each['gradient in all weights']:.1f}" for each in results)
        print(f"{name}: the batches have gradient norms of {norms}")
        for quantity in results[0]:
            table[quantity].append(median(each[quantity] for each in results))
    print(tabulate([[key, *row] for key, row in table.items()], list(CHANGES), floatfmt=".4g"))


if __name__ == "__main__":
    typer.run(main)
