"""PRISME resolves aliases with a one-layer backbone, and learns to edit where that helps.

A row is a small program with one token for each statement, whose target is a name with its value.

               assignments     aliases    questions
    tokens     b=7 a=3 c=5     x=c y=a    a?  x?  b?  y?
    targets                    x=5 y=3    a=3 x=5 b=7 y=3

One attention layer can look up a variable. A question about an alias takes a second look-up, which
the editor can make: it attends to the backbone's outputs at earlier positions.
"""

from typing import NamedTuple

import torch
import typer
from tabulate import tabulate
from torch import Tensor
from torch.nn import functional as F

from examples.data import Sets, shuffled
from examples.training import train
from seqconform.models import CompiledPrismeLM, PrismeConfig, PrismeLM

VALUES, VARIABLES, ALIASES = 12, 8, 3
NAMES = VARIABLES + ALIASES  # the variables come first
# The ids are each name with each value, each alias with each variable, and a question on each name.
FIRST_ALIAS = NAMES * VALUES
FIRST_QUESTION = FIRST_ALIAS + ALIASES * VARIABLES
NO_TARGET = -100  # cross-entropy is 0 there
EDITS = STOP = 24  # the actions below STOP are the edits
CONFIG = PrismeConfig(
    vocab=FIRST_QUESTION + NAMES, d_model=48, n_layers=1, n_heads=1, n_kv_heads=1, head_dim=48,
    d_ff=48, workspace_width=32, workspace_heads=2, workspace_ff=32, max_budget=1,
)  # fmt: skip

BATCH, BACKBONE_RATE, WORKSPACE_RATE = 32, 3e-3, 1e-2
OWN_RATES = {
    # U starts at 0, and what it multiplies is small: an edit moves one slot of 16 by about η_max/2.
    "readout.out_proj": 1.0,
    "readout": 1e-3,
    "editor.gate": 0.0,  # early edits only hurt, and a gate that has shut passes no gradient
    "backbone": 1e-3,
}
# Multiples of the steps with edits, which are dearer. The controls get about the same CPU time.
STEPS_BEFORE_EDITS, STEPS_OF_CONTROLS = 3, 12


class Rows(NamedTuple):
    """Each is [B, VARIABLES + 3·ALIASES]."""

    tokens: Tensor
    targets: Tensor
    lookups: Tensor  # how many the target takes: 0 at an assignment, 2 at a question on an alias


def make_rows(sets: Tensor, generator: torch.Generator) -> Rows:
    """A program for each set of values [B, VARIABLES]."""
    count = len(sets)
    values, variables = shuffled(sets, generator), torch.arange(VARIABLES).expand(count, -1)
    assignments = shuffled(VALUES * variables + values, generator)

    alias_names = torch.arange(VARIABLES, NAMES).expand(count, -1)
    referents = shuffled(variables, generator)[:, :ALIASES]
    aliases = FIRST_ALIAS + VARIABLES * torch.arange(ALIASES) + referents
    values = torch.cat((values, values.gather(1, referents)), 1)  # now of every name

    # Every alias is asked about, and as many variables.
    some_variables = shuffled(variables, generator)[:, :ALIASES]
    asked = shuffled(torch.cat((some_variables, alias_names), 1), generator)
    names = torch.cat((alias_names, asked), 1)
    lookups = torch.cat((torch.ones_like(aliases), 1 + (asked >= VARIABLES)), 1)
    return Rows(
        torch.cat((assignments, aliases, FIRST_QUESTION + asked), 1),
        F.pad(VALUES * names + values.gather(1, names), (VARIABLES, 0), value=NO_TARGET),
        F.pad(lookups, (VARIABLES, 0)),
    )


def losses(logits: Tensor, rows: Rows) -> Tensor:
    return F.cross_entropy(logits.mT, rows.targets, ignore_index=NO_TARGET, reduction="none")


def loss_with_edits(model: PrismeLM, rows: Rows, generator: torch.Generator) -> Tensor:
    """The losses with one random edit and with none, and the error of the predicted gain."""
    actions = torch.randint(EDITS, (*rows.tokens.shape, 1), generator=generator)
    logits, heads = model(rows.tokens, actions)
    edited, unedited = losses(logits, rows), losses(model.backbone(rows.tokens), rows)
    predicted_gain = heads[:, :, 0, :, 0].gather(-1, actions)[..., 0]
    gain = (unedited - edited).detach()
    return (edited + unedited).mean() + 0.1 * F.mse_loss(predicted_gain, gain)


def trained(
    name: str, config: PrismeConfig, sets: Sets, seed: int, plain_steps: int, edit_steps: int = 0
) -> PrismeLM:
    """The backbone trains alone at first, so that the editor has outputs worth reading."""
    model = CompiledPrismeLM.from_seed(config, seed)
    generator = torch.Generator().manual_seed(seed)

    def next_plain_loss() -> Tensor:
        rows = make_rows(sets.batch(BATCH, generator), generator)
        return losses(model.backbone(rows.tokens), rows).mean()

    def next_loss_with_edits() -> Tensor:
        return loss_with_edits(model, make_rows(sets.batch(BATCH, generator), generator), generator)

    train(f"{name}, backbone", model.backbone, next_plain_loss, plain_steps, BACKBONE_RATE)
    if edit_steps:
        train(f"{name}, edits", model, next_loss_with_edits, edit_steps, WORKSPACE_RATE, OWN_RATES)
    return model


def scores(logits: Tensor, actions: Tensor, rows: Rows) -> dict[str, float]:
    """The shares of positions that are right and that edit, by the look-ups that they take."""
    right, edits = (logits.argmax(-1) == rows.targets).float(), (actions[..., 0] != STOP).float()
    return {
        **{f"right, {n}": right[rows.lookups == n].mean().item() for n in (1, 2)},
        **{f"edits, {n}": edits[rows.lookups == n].mean().item() for n in (0, 1, 2)},
    }


def main(seed: int = 0, steps: int = 200, test_rows: int = 500) -> None:
    """Train PRISME with edits, and two controls without. Test them on held-out sets of values."""
    sets = Sets(VALUES, VARIABLES)
    model = trained("PRISME", CONFIG, sets, seed, STEPS_BEFORE_EDITS * steps, steps)
    models = {
        "with its controller": model,
        "the same at budget 0": model.with_settings(max_budget=0),
        "the same at λ = 0": model.with_settings(cost_weight=0.0),
    }
    for name, layers in (("trained at budget 0", 1), ("two layers at budget 0", 2)):
        config = CONFIG.model_copy(update={"max_budget": 0, "n_layers": layers})
        models[name] = trained(name, config, sets, seed, STEPS_OF_CONTROLS * steps // layers)

    held_out = sets.held_out[torch.arange(test_rows) % len(sets.held_out)]
    rows = make_rows(held_out, torch.Generator().manual_seed(seed))
    table = []
    for name, each in models.items():
        with torch.no_grad():
            logits, actions, _ = each.forward_traced(rows.tokens)
        table.append({"": name, **scores(logits, actions, rows)})
    print("Positions that are right, and that edit, by the number of look-ups that they take.")
    print(tabulate(table, "keys", floatfmt=".1%"))


if __name__ == "__main__":
    typer.run(main)
