"""Regions and chronological cuts."""

import numpy as np

from seqconform import Inputs, Trial, check
from seqconform.conformance.common.drawing import named
from seqconform.conformance.common.model_equations import Config
from seqconform.conformance.thretnet.configs import configs
from seqconform.conformance.thretnet.model_cases import region_masks
from seqconform.conformance.thretnet.part_cases import region_cases
from seqconform.conformance.thretnet.parts import REGIONS
from seqconform.spec.thretnet.banks import BRANCHES
from seqconform.spec.thretnet.config import ThRetNetConfig
from seqconform.spec.thretnet.equations.model import regions
from seqconform.spec.thretnet.geometry import LAYERS
from seqconform.spec.thretnet.operations import CUTS
from seqconform.spec.thretnet.regions import Region, cuts

ROWS = region_cases()
CONFIGS = named(config=configs())


@check("thretnet.regions.split", ROWS, examples=12)
def test_split(trial: Trial, inputs: Inputs) -> None:
    found = REGIONS.call(trial, inputs)
    expected = found.copy()
    for region, mask in region_masks(**inputs).items():
        expected[mask] = region
    trial.same("a region", found, expected, "B T")


@check("thretnet.regions.second-eor", ROWS, examples=12, needs=("reasoning", "finalization"))
def test_second_eor(trial: Trial, inputs: Inputs) -> None:
    config, tokens = ThRetNetConfig(**inputs["config"]), inputs["tokens"]
    is_second = (tokens == config.eor) & ((tokens == config.eor).cumsum(-1) == 2)
    found = REGIONS.call(trial, inputs)
    trial.same("a second EOR's region", found[is_second], regions(config, tokens)[is_second])
    trial.saw(config.second_eor, is_second.any())


@check("thretnet.regions.third-eor", ROWS, examples=12)
def test_third_eor(trial: Trial, inputs: Inputs, seed: int) -> None:
    config, tokens = inputs["config"], inputs["tokens"].copy()
    if tokens.shape[1] < 3:
        return
    REGIONS.call(trial, inputs)
    rng = np.random.default_rng(seed)
    row = tokens[rng.integers(len(tokens))]
    while (row == config["eor"]).sum() < 3:
        row[rng.choice([-1, int(rng.integers(len(row)))])] = config["eor"]
    trial.refuses("a third EOR", lambda: REGIONS.call(trial, inputs, tokens=tokens), "EOR")


def _cuts_of(trial: Trial, config: Config) -> list[list[tuple[int, ...]]]:
    return [sorted(map(tuple, cut)) for cut in trial.call(CUTS, config)]


@check("thretnet.cuts.schedule", CONFIGS, examples=4)
def test_schedule(trial: Trial, config: Config) -> None:
    found = _cuts_of(trial, config)
    trial.require(len(found) == len(cuts()), f"there are {len(found)} cuts, not {len(cuts())}")
    for index, (cut, cells) in enumerate(zip(found, cuts(), strict=True)):
        expected = [(int(region), layer) for region, layer in cells]
        trial.require(cut == expected, f"cut {index} holds {cut}, not {expected}")


@check("thretnet.cuts.dependencies", CONFIGS, examples=4)
def test_dependencies(trial: Trial, config: Config) -> None:
    placed = [(cell, index) for index, cut in enumerate(_cuts_of(trial, config)) for cell in cut]
    cells = [(int(region), layer) for region in Region for layer in range(LAYERS)]
    trial.require(
        sorted(cell for cell, _ in placed) == cells,
        f"the cuts do not hold each of the {len(cells)} cells once",
    )
    cut_of = dict(placed)
    for region, layer in cells:
        banks = [b for each in BRANCHES.values() if each.region == region for b in each.frozen]
        needs = [(region, layer - 1), *((BRANCHES[bank].region, layer) for bank in banks)]
        earliest, cut = 1 + max(cut_of.get(need, -1) for need in needs), cut_of[region, layer]
        trial.require(
            cut == earliest,
            f"cell {[region, layer]} is in cut {cut}, but what it needs puts it in cut {earliest}",
        )
