"""Who writes and reads each memory bank, and which weights they use."""

from dataclasses import dataclass

from seqconform.spec.thretnet.regions import Region

PHASES = ("reasoning", "finalization")
PHASE_DIRECTIONS = {"reasoning": 1, "finalization": -1}


@dataclass(frozen=True)
class Branch:
    """One residual stream. It is named after the bank that it writes, which it also reads."""

    region: Region
    phase: str
    frozen: tuple[str, ...] = ()  # the finished banks that it reads as well
    detached: tuple[str, ...] = ()  # those of them that receive no gradient from it


# In chronological order, so each branch comes after the banks that it reads.
BRANCHES = {
    "P_R": Branch(Region.PROMPT, "reasoning"),
    "P_F": Branch(Region.PROMPT, "finalization"),
    "R": Branch(Region.REASONING, "reasoning", frozen=("P_R",)),
    "F": Branch(Region.FINALIZATION, "finalization", frozen=("P_F", "R"), detached=("R",)),
}
BANKS = tuple(BRANCHES)  # also the four writer groupings

# The branch whose stream is decoded into a region's logits.
DECODED_BRANCH = {Region.PROMPT: "P_R", Region.REASONING: "R", Region.FINALIZATION: "F"}

READ_GROUPINGS = (
    ("reasoning", "P_R"),
    ("reasoning", "R"),
    ("finalization", "P_F"),
    ("finalization", "R"),
    ("finalization", "F"),
)
