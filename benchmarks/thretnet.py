"""ThRetNet's cases."""

from dataclasses import replace

from torch import Tensor

from benchmarks import models
from benchmarks.case import REFERENCE, Case, Setup, Target
from seqconform.models import ThRetNetConfig

CONFIG = ThRetNetConfig(vocab=256).model_dump()
LENGTH, PROMPT, STEPS, GENERATED = 512, 4, 16, 64
# The head norm magnifies rounding at a bank's first tokens, where a read can be near 0. Against
# float64, the reference was off by up to 2e-3 of the RMS there, and `compiled` by 5e-3.
LARGEST_ERROR = 2e-2


def draw_row(length: int, setup: Setup) -> Tensor:
    """A quarter is prompt, a half reasoning and a quarter finalization."""
    tokens = models.draw_tokens(CONFIG["vocab"], 1, length, setup)
    tokens[0, [length // 4, 3 * length // 4]] = CONFIG["eor"]
    return tokens


def _models(setup: Setup) -> models.Models:
    return models.build_pair("thretnet", CONFIG, models.draw_weights("thretnet", CONFIG, setup))


def row(setup: Setup) -> Case:
    tokens, target = draw_row(setup.length(LENGTH), setup), Target(3, (REFERENCE,))
    title = f"ThRetNet: forward, a row of {tokens.shape[1]}"
    case = models.row_case(title, models.forward, _models(setup), tokens, target, setup)
    return replace(case, largest_error=LARGEST_ERROR)


def train(setup: Setup) -> Case:
    tokens = draw_row(setup.length(LENGTH), setup)
    title = f"ThRetNet: training step, a row of {tokens.shape[1]}"
    case = models.row_case(title, models.train, _models(setup), tokens, None, setup)
    # Only the loss is compared. On fresh weights even the reference's gradients were off from
    # float64 by twice their RMS.
    return models.by_loss_alone(case)


def decode(setup: Setup, generates: bool = True) -> Case:
    count = setup.length(GENERATED if generates else STEPS)
    tokens = models.draw_tokens(CONFIG["vocab"], 1, PROMPT + count, setup)
    tokens[0, PROMPT - 1] = CONFIG["eor"]
    what, call = (f"generate {count}", models.generate) if generates else ("step", models.decode)
    title, target = f"ThRetNet: {what} in the reasoning region, B1", Target(5, (REFERENCE,))
    prompt, steps = tokens[:, :PROMPT], tokens[:, PROMPT:]
    weights = models.draw_weights("thretnet", CONFIG, setup)
    weights["embedding.weight"][CONFIG["eor"]] = 0  # the head is tied, so no EOR is ever chosen
    built = models.build_pair("thretnet", CONFIG, weights)
    case = models.decode_case(title, call, built, prompt, steps, target, setup)
    return replace(case, largest_error=LARGEST_ERROR)
