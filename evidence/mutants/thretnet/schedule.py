"""Faults in the regions and the cuts."""

from collections.abc import Callable

from torch import Tensor
from torch.nn import functional as F

from evidence.catalog import Operations, entry
from evidence.mutants.tools import mutate, wrap
from seqconform.impls.reference.thretnet.banks import Region
from seqconform.impls.reference.thretnet.rows import Rows
from seqconform.spec.thretnet.operations import CUTS, REGIONS


def _regions(relabel: Callable[[Tensor, Tensor, Tensor], Tensor]) -> Operations:
    """`relabel` takes the right regions, where the EORs are, and the running count of them."""

    def regions(self: Rows, tokens: Tensor, before: Tensor) -> Tensor:
        found = Rows.regions(self, tokens, before)
        return relabel(found, tokens == self.config.eor, self.eors(tokens, before))

    return mutate(Rows, REGIONS, regions=regions)


@entry("thretnet.regions.split")
def first_eor_in_prompt() -> Operations:
    """The first EOR is the prompt's last token."""
    return _regions(lambda regions, eor, count: regions.masked_fill(eor & (count == 1), 0))


@entry("thretnet.regions.split")
def adjacent_eors_merged() -> Operations:
    """An EOR straight after another one is not counted."""

    def eors(self: Rows, tokens: Tensor, before: Tensor) -> Tensor:
        eor = tokens == self.config.eor
        return before[:, None] + (eor & ~F.pad(eor, (1, -1))).cumsum(1)

    return mutate(Rows, REGIONS, eors=eors)


@entry("thretnet.regions.split")
def eor_is_always_zero() -> Operations:
    """The config's EOR id is ignored."""
    return wrap(REGIONS, lambda c: c.run(config={**c.config, "eor": 0}))


@entry("thretnet.regions.split")
def regions_of_first_row() -> Operations:
    """Every row is split where the first one is."""
    return _regions(lambda regions, eor, count: regions[:1].expand_as(regions).clone())


@entry("thretnet.regions.second-eor")
def second_eor_option_ignored() -> Operations:
    """The second EOR always opens finalization."""
    return _regions(lambda regions, eor, count: count)


@entry("thretnet.regions.third-eor")
def third_eor_unchecked_in_later_rows() -> Operations:
    """Only the first row is checked for a third EOR."""
    return mutate(Rows, REGIONS, check=lambda self, eors: Rows.check(self, eors[:1]))


@entry("thretnet.regions.third-eor")
def trailing_third_eor_accepted() -> Operations:
    """A third EOR passes if it is the last token."""
    return mutate(Rows, REGIONS, check=lambda self, eors: Rows.check(self, F.pad(eors, (1, -1))))


@entry("thretnet.cuts.schedule", "thretnet.cuts.dependencies")
def last_cut_missing() -> Operations:
    """There are 14 cuts, so finalization misses its last layer."""
    return mutate(Rows, CUTS, cuts=lambda self: Rows.cuts(self)[:-1])


@entry("thretnet.cuts.schedule", "thretnet.cuts.dependencies")
def regions_in_lockstep() -> Operations:
    """Each cut is one whole layer, although its cells need one another."""
    return mutate(Rows, CUTS, cuts=lambda self: [[(r, n) for r in Region] for n in range(13)])
