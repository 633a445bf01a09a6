"""Faults that need a size of production: each is right on small inputs."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from evidence.catalog import Operations, entry
from evidence.mutants.tools import Call, mutate, wrap
from seqconform.impls.reference.thretnet import Bank, Kernels, ThRetNetLM, ThRetNetState
from seqconform.impls.reference.thretnet.rows import Rows
from seqconform.spec.thretnet.geometry import CLASS_NORM_FLOOR, HEADS
from seqconform.spec.thretnet.operations import BUTTERFLY, FROZEN_READ, PARALLEL_RETENTION

Advanced = tuple[Tensor, ThRetNetState]


@entry("thretnet.model.sizes", slow=True)
def class_scores_normalised_per_tile() -> Operations:
    """Class scores are scaled to unit length in tiles of 512, which more classes outgrow."""

    def class_coefficients(kernels: Kernels, x: Tensor, classifier: Tensor) -> Tensor:
        tiles = Kernels.class_coefficients(kernels, x, classifier).split(512, -1)
        if len(tiles) == 1:
            return tiles[0]
        return torch.cat([F.normalize(tile, dim=-1, eps=CLASS_NORM_FLOOR) for tile in tiles], -1)

    return mutate(Kernels, class_coefficients=class_coefficients)


@entry("thretnet.model.sizes", slow=True)
def eor_found_by_int16_ids() -> Operations:
    """Regions are cut on ids narrowed to int16, which never equal an EOR id from 32,768 on."""

    def regions(rows: Rows, tokens: Tensor, before: Tensor) -> Tensor:
        return Rows.regions(rows, tokens.short().to(tokens.dtype), before)

    return mutate(Rows, regions=regions)


@entry("thretnet.model.sizes", slow=True)
def step_stores_whole_groups_of_64_rows() -> Operations:
    """Past 64 rows `step` runs in groups of 64, and does not store the banks of a partial group."""

    def step(model: ThRetNetLM, tokens: Tensor, state: ThRetNetState) -> Advanced:
        logits, after = ThRetNetLM.step(model, tokens, state)
        if len(tokens) <= 64:
            return logits, after
        stored = len(tokens) - len(tokens) % 64

        def merged(new: Bank, old: Bank) -> Bank:
            parts = zip(new, old, strict=True)
            return Bank(*(torch.cat([a[:, :stored], b[:, stored:]], 1) for a, b in parts))

        banks = {name: merged(bank, state.banks[name]) for name, bank in after.banks.items()}
        return logits, after._replace(banks=banks)

    return mutate(ThRetNetLM, step=step)


@entry("thretnet.model.sizes", slow=True)
def step_clock_in_float16() -> Operations:
    """A single token's position passes through float16, which has no odd numbers past 2,048."""

    def positions(rows: Rows, regions: Tensor, clock: Tensor) -> Tensor:
        exact = Rows.positions(rows, regions, clock)
        return exact.half().long() if exact.shape[1] == 1 else exact

    return mutate(Rows, positions=positions)


@entry("thretnet.model.gradient", slow=True)
def class_table_gradient_for_128_rows() -> Operations:
    """The class tables' backward pass covers one block of 128 classes; later ones get none."""

    def class_phase(
        kernels: Kernels, x: Tensor, positions: Tensor, classifier: Tensor, table: Tensor, turn: int
    ) -> tuple[Tensor, Tensor]:
        table = torch.cat([table[:128], table[128:].detach()])
        return Kernels.class_phase(kernels, x, positions, classifier, table, turn)

    return mutate(Kernels, class_phase=class_phase)


@entry("thretnet.parallel.sizes", slow=True)
def decay_table_of_2048_ages() -> Operations:
    """Decays come from a table of 2,048 ages, and older tokens count as wholly forgotten."""

    def fade(kernels: Kernels, age: Tensor, like: Tensor) -> Tensor:
        return Kernels.fade(kernels, age.masked_fill(age >= 2048, -1), like)

    return mutate(Kernels, PARALLEL_RETENTION, fade=fade)


@entry("thretnet.butterfly.gradient", slow=True)
def butterfly_gradient_from_4096_tokens() -> Operations:
    """The deltas' gradient has 64 partial sums of 64 tokens, and misses any tokens beyond."""

    def answer(c: Call) -> Tensor:
        if math.prod(c.x.shape[:2]) <= 4096:
            return c.run()
        tokens = c.x.flatten(0, 1)[None]
        counted = c.run(x=tokens[:, :4096])
        missed = c.run(x=tokens[:, 4096:], delta=c.delta.detach())
        return torch.cat([counted, missed], 1).view(c.x.shape)

    return wrap(BUTTERFLY, answer)


@entry("thretnet.frozen.sizes")
def frozen_bank_index_in_uint8() -> Operations:
    """The index of a row and head is one byte, so rows from 32 on read an earlier row's bank."""

    def answer(c: Call) -> Tensor:
        return c.run(state=c.state[torch.arange(len(c.state)) % (256 // HEADS)])

    return wrap(FROZEN_READ, answer)
