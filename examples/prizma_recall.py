"""Prizma-Seq recalls pairs from beyond its attention window, which it cannot without its memory.

A row stores pairs of a key and a value, and asks for each value after a gap:

    pairs           gap       the same pairs, in another order
    c 3 a 7 b 1     . . . .   a 7 b 1 c 3
"""

from itertools import cycle

import torch
import typer
from tabulate import tabulate
from torch import Tensor
from torch.nn import functional as F

from examples.data import Sets, shuffled
from examples.training import train
from seqconform.models import CompiledPrizmaLM, PrizmaConfig, PrizmaLM

KEYS, VALUES, PAIRS = 16, 16, 6  # the ids are the keys, then the values, then FILLER
FILLER = KEYS + VALUES
BATCH, RATE = 32, 3e-3
CONFIG = PrizmaConfig(vocab=FILLER + 1, n_layers=1, d_ff=64)
# How far back the windows and the convolutions of all layers can carry a token.
REACH = CONFIG.n_layers * (CONFIG.window - 1 + CONFIG.short_conv - 1)
# The pairs and the gap of each batch, in turn. The short rows get the learning started.
TRAINING_SHAPES = ((3, 0), (4, 0), (PAIRS, 0), (PAIRS, 32))
TEST_SHAPES = ((3, 0), (PAIRS, 0), (PAIRS, 32), (PAIRS, 128), (PAIRS, 512))


def make_rows(sets: Tensor, pairs: int, gap: int, generator: torch.Generator) -> Tensor:
    """Rows [B, 4·pairs + gap] on the sets of keys [B, PAIRS]. The values are independent."""
    keys = shuffled(sets, generator)[:, :pairs]
    values = KEYS + torch.randint(VALUES, keys.shape, generator=generator)
    stored = torch.stack((keys, values), -1)
    order = shuffled(torch.arange(pairs).expand_as(keys), generator)
    asked = stored.take_along_dim(order[..., None], 1)
    return torch.cat((stored.flatten(1), torch.full((len(sets), gap), FILLER), asked.flatten(1)), 1)


def at_questions(logits: Tensor, rows: Tensor, pairs: int) -> tuple[Tensor, Tensor]:
    """The logits [B, pairs, vocab] at the keys after the gap, and their values [B, pairs]."""
    return logits[:, -2 * pairs :: 2], rows[:, 1 - 2 * pairs :: 2]


def accuracy(logits: Tensor, rows: Tensor, pairs: int) -> float:
    logits, values = at_questions(logits, rows, pairs)
    return (logits.argmax(-1) == values).float().mean().item()


def trained(name: str, config: PrizmaConfig, sets: Sets, seed: int, steps: int) -> PrizmaLM:
    model = CompiledPrizmaLM.from_seed(config, seed)
    generator, shapes = torch.Generator().manual_seed(seed), cycle(TRAINING_SHAPES)

    def next_loss() -> Tensor:
        pairs, gap = next(shapes)
        rows = make_rows(sets.batch(BATCH, generator), pairs, gap, generator)
        logits, values = at_questions(model(rows), rows, pairs)
        return F.cross_entropy(logits.mT, values)

    train(name, model, next_loss, steps, RATE)
    return model


def main(seed: int = 0, steps: int = 2400, test_rows: int = 400) -> None:
    """Train Prizma-Seq with and without its memory, and test both on held-out sets of keys."""
    sets, generator = Sets(KEYS, PAIRS), torch.Generator().manual_seed(seed)
    without_memory = CONFIG.model_copy(update={"use_workspace": False})
    models = {
        name: trained(name, config, sets, seed, steps)
        for name, config in (("with the memory", CONFIG), ("window alone", without_memory))
    }
    table = []
    for pairs, gap in TEST_SHAPES:
        rows = make_rows(sets.held_out[:test_rows], pairs, gap, generator)
        with torch.no_grad():
            table.append([pairs, gap, *(accuracy(m(rows), rows, pairs) for m in models.values())])
    print(f"Values recalled. The window reaches {REACH} tokens back; chance is 1 in {VALUES}.")
    print(tabulate(table, ["pairs", "gap", *models], floatfmt=".1%"))


if __name__ == "__main__":
    typer.run(main)
