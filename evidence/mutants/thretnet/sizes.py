"""Faults that need a wide or deep model: many channels, heads, layers or token ids."""

import ctypes

import torch
from torch import Tensor
from torch.nn import functional as F

from evidence.catalog import Operations, entry
from evidence.mutants.thretnet.attention import with_class_norm
from evidence.mutants.tools import mutate
from seqconform.impls.reference.thretnet import Kernels
from seqconform.impls.reference.thretnet.model import ThRetNetLM
from seqconform.impls.reference.thretnet.rows import Rows
from seqconform.spec.thretnet.config import ThRetNetConfig
from seqconform.spec.thretnet.geometry import CLASS_NORM_FLOOR


@entry("thretnet.class-phase.equation")
def only_twelve_classes() -> Operations:
    """Classes beyond the twelfth are left out."""
    return with_class_norm(lambda a: F.normalize(a * (torch.arange(a.shape[-1]) < 12), dim=-1))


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


@entry("thretnet.model.gradient", slow=True)
def class_scores_normalised_per_warp() -> Operations:
    """The class scores get unit length in each run of 32 classes, not over all of them."""

    def class_coefficients(self: Kernels, x: Tensor, classifier: Tensor) -> Tensor:
        runs = classifier.split(32)
        return torch.cat([Kernels.class_coefficients(self, x, run) for run in runs], -1)

    return mutate(Kernels, class_coefficients=class_coefficients)


@entry("thretnet.model.sizes", slow=True)
def class_norm_is_per_block_of_512() -> Operations:
    """With more than 512 classes, each block of 512 coefficients gets unit length on its own."""

    def class_coefficients(self: Kernels, x: Tensor, classifier: Tensor) -> Tensor:
        blocks = Kernels.class_coefficients(self, x, classifier).split(512, -1)
        if len(blocks) == 1:
            return blocks[0]
        return torch.cat([F.normalize(each, dim=-1, eps=CLASS_NORM_FLOOR) for each in blocks], -1)

    return mutate(Kernels, class_coefficients=class_coefficients)


@entry("thretnet.model.sizes")
def eor_id_passed_as_short() -> Operations:
    """The EOR id is kept in a signed 16-bit field, so one above 32,767 never matches a token."""

    def __init__(self: ThRetNetLM, config: ThRetNetConfig) -> None:
        narrowed = config.model_copy(update={"eor": ctypes.c_int16(config.eor).value})
        ThRetNetLM.__init__(self, narrowed)

    return mutate(ThRetNetLM, __init__=__init__)
