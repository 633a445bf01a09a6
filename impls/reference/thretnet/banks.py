"""A row's regions, and the four branches that run over them, each writing a bank of its name."""

from dataclasses import dataclass
from enum import IntEnum
from typing import TypeAlias


class Region(IntEnum):
    PROMPT = 0
    REASONING = 1
    FINALIZATION = 2


Cell: TypeAlias = tuple[Region, int]  # a region and a layer

MAX_CONSUMED_EORS = len(Region) - 1  # each one opens a region
PHASE_DIRECTIONS = {"reasoning": 1, "finalization": -1}
PHASES = tuple(PHASE_DIRECTIONS)


@dataclass(frozen=True)
class Branch:
    region: Region
    phase: str  # whose weights it uses
    frozen: tuple[str, ...] = ()  # the banks of earlier regions that it reads beside its own
    detached: tuple[str, ...] = ()  # those of them to which it sends no gradient


BRANCHES = {
    "P_R": Branch(Region.PROMPT, "reasoning"),
    "P_F": Branch(Region.PROMPT, "finalization"),
    "R": Branch(Region.REASONING, "reasoning", ("P_R",)),
    "F": Branch(Region.FINALIZATION, "finalization", ("P_F", "R"), detached=("R",)),
}
BANKS = tuple(BRANCHES)
# Per region, the branch that gives its logits. The prompt has two, and reasoning's is taken.
DECODED_BRANCH = {Region.PROMPT: "P_R", Region.REASONING: "R", Region.FINALIZATION: "F"}
# A phase has a read head for each bank that its last branch reads.
READ_GROUPINGS = tuple(
    (BRANCHES[name].phase, bank) for name in ("R", "F") for bank in (*BRANCHES[name].frozen, name)
)
