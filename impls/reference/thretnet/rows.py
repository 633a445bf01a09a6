"""How EOR tokens divide the rows of a batch, and the orders in which their cells can run."""

import torch
from torch import Tensor

from seqconform.impls.reference.thretnet.banks import MAX_CONSUMED_EORS, Cell, Region
from seqconform.impls.torch_internals import assert_in_graph
from seqconform.spec.thretnet.config import ThRetNetConfig
from seqconform.spec.thretnet.geometry import LAYERS

NO_REGION = -1  # of a token that is not consumed


class Rows:
    def __init__(self, config: ThRetNetConfig) -> None:
        self.config = config

    def eors(self, tokens: Tensor, before: Tensor) -> Tensor:
        """[B,T]: the EORs up to and including each token, in rows that had `before` [B]."""
        return before[:, None] + (tokens == self.config.eor).cumsum(1)

    def check(self, eors: Tensor) -> None:
        if torch.compiler.is_compiling():
            assert_in_graph(eors.max() <= MAX_CONSUMED_EORS, "tokens holds a row's third EOR")
        elif int(eors.max()) > MAX_CONSUMED_EORS:
            row, column = (eors > MAX_CONSUMED_EORS).nonzero()[0].tolist()
            raise ValueError(
                f"tokens[{row}, {column}] is its row's third EOR (id {self.config.eor}), which "
                "ends generation and is never consumed"
            )

    def regions(self, tokens: Tensor, before: Tensor) -> Tensor:
        """[B,T]: each token's `Region`."""
        eors = self.eors(tokens, before)
        self.check(eors)
        if self.config.second_eor == "finalization":
            return eors
        return torch.where(tokens == self.config.eor, Region.REASONING, eors)

    def positions(self, regions: Tensor, clock: Tensor) -> Tensor:
        """[B,T]: the one clock, which runs on across regions and calls."""
        return clock[:, None] + torch.arange(regions.shape[1], device=clock.device)

    def columns(self, inside: Tensor) -> tuple[Tensor, Tensor]:
        """Where each row's run of True in `inside` [B,T] is, and which of those are not padding."""
        lengths = inside.sum(1, keepdim=True)
        # A trace cannot know the longest run, so it pads each to the whole row.
        longest = inside.shape[1] if torch.compiler.is_compiling() else int(lengths.max())
        offsets = torch.arange(longest, device=inside.device)
        first = inside.int().argmax(1, keepdim=True)
        return (first + offsets).clamp(max=inside.shape[1] - 1), offsets < lengths

    def cuts(self) -> list[list[Cell]]:
        """Cut c holds whichever of P_c, R_(c-1) and F_(c-2) exist."""
        cuts: list[list[Cell]] = [[] for _ in range(LAYERS + Region.FINALIZATION)]
        for delay, region in enumerate(Region):
            for layer in range(LAYERS):
                cuts[layer + delay].append((region, layer))
        return cuts

    def by_cuts(self) -> list[Cell]:
        return [cell for cut in self.cuts() for cell in cut]

    def by_regions(self) -> list[Cell]:
        return [(region, layer) for region in Region for layer in range(LAYERS)]
