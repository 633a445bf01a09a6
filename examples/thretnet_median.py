"""ThRetNet finds the median of five numbers, by sorting them in its reasoning region.

A row has all three regions, and EOR ends each:

    prompt       reasoning        finalization
    7 2 11 4 9   EOR 2 4 7 9 11   EOR 7 EOR
"""

import torch
import typer
from torch import Tensor
from torch.nn import functional as F

from examples.data import Sets, shuffled
from examples.training import train
from seqconform.models import CompiledThRetNetLM, ThRetNetConfig, ThRetNetLM

EOR, LARGEST, COUNT = 0, 12, 5  # a prompt is COUNT different numbers from 1 to LARGEST
PROMPT = COUNT + 1  # what `generate` is given: the numbers and the first EOR
REASONING, ANSWER = slice(PROMPT, PROMPT + COUNT), -2  # columns of a row
BATCH, RATE = 16, 2e-3
# By default the second EOR is a reasoning token, so reasoning would predict a one-token answer.
CONFIG = ThRetNetConfig(vocab=LARGEST + 1, eor=EOR, second_eor="finalization")


def make_rows(sets: Tensor, generator: torch.Generator) -> Tensor:
    """A whole row for each sorted set [B, COUNT] of numbers from 0."""
    ordered = sets + 1  # 0 is EOR
    eor, median = torch.full((len(sets), 1), EOR), ordered[:, [COUNT // 2]]
    return torch.cat((shuffled(ordered, generator), eor, ordered, eor, median, eor), 1)


@torch.no_grad()
def close_egress_shocks(model: ThRetNetLM) -> None:
    """Start every layer as the identity: a shock multiplies its update by 1 + scale."""
    for name, weight in model.trainable().items():
        if name.endswith(".scale") and (".memory_out." in name or ".mlp_out." in name):
            weight.fill_(-1)


def row_loss(model: ThRetNetLM, rows: Tensor) -> Tensor:
    """Cross-entropy on every token after the first EOR. The third EOR is a target only."""
    return F.cross_entropy(model(rows[:, :-1])[:, PROMPT - 1 :].mT, rows[:, PROMPT:])


def complete(model: ThRetNetLM, rows: Tensor, given: int) -> Tensor:
    """Generate all but the first `given` tokens of each row. One that ends early is padded."""
    generated = model.generate(rows[:, :given], rows.shape[1] - given)
    return F.pad(generated, (0, rows.shape[1] - generated.shape[1]), value=EOR)


def evaluate(model: ThRetNetLM, rows: Tensor) -> dict[str, float]:
    """The share of rows that meet each test."""
    right = complete(model, rows, PROMPT) == rows
    # Each prompt with the reasoning of the row before, to see which the answer comes from.
    others = rows.roll(1, 0)
    swapped = torch.cat((rows[:, :PROMPT], others[:, PROMPT:]), 1)
    differs = rows[:, ANSWER] != others[:, ANSWER]
    answers = complete(model, swapped, rows.shape[1] + ANSWER)[:, ANSWER]
    tests = {
        "right reasoning": right[:, REASONING].all(1),
        "right answer": right[:, ANSWER],
        "whole row right": right.all(1),
        "swapped reasoning, its median": (answers == others[:, ANSWER])[differs],
        "swapped reasoning, the prompt's median": (answers == rows[:, ANSWER])[differs],
    }
    return {name: passed.float().mean().item() for name, passed in tests.items()}


def main(seed: int = 0, steps: int = 100, test_rows: int = 198, close_shocks: bool = True) -> None:
    """Train ThRetNet, and judge what it generates for held-out sets of numbers."""
    sets, generator = Sets(LARGEST, COUNT), torch.Generator().manual_seed(seed)
    model = CompiledThRetNetLM.from_seed(CONFIG, seed)
    if close_shocks:
        close_egress_shocks(model)

    def next_loss() -> Tensor:
        return row_loss(model, make_rows(sets.batch(BATCH, generator), generator))

    train("ThRetNet", model, next_loss, steps, RATE)
    for name, share in evaluate(model, make_rows(sets.held_out[:test_rows], generator)).items():
        print(f"{name}: {share:.1%}")


if __name__ == "__main__":
    typer.run(main)
