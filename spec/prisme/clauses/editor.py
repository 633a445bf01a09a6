"""Clauses on one edit."""

from seqconform.spec.prisme import readings
from seqconform.spec.prisme.clauses.sections import (
    CATALOG,
    EDITOR,
    SOURCE_BANK,
    large_scores,
    part_clauses,
)
from seqconform.spec.prisme.operations import EDIT

CLAUSES = (
    CATALOG.stated(
        "editor.catalog",
        "The 16 singles each write one slot, the 8 pairs write slots 2p and 2p + 1, and STOP "
        "writes none.",
        EDIT,
    ),
    EDITOR.stated(
        "editor.untouched",
        "Every slot that the action does not select keeps its bits, −0.0 included.",
        EDIT,
    ),
    EDITOR.stated(
        "editor.blocks",
        "Two blocks with one set of weights each add cross-attention to the bank, attention over "
        "the 16 slots, and a SwiGLU, each after an RMSNorm.",
        EDIT,
    ),
    EDITOR.stated(
        "editor.context",
        "A query starts as its slot plus a projection of the context, which includes k/2.",
        EDIT,
    ),
    SOURCE_BANK.stated(
        "editor.causal-bank",
        "The edit at a position reads the bank's rows up to its own inclusive, and no later one.",
        EDIT,
    ),
    EDITOR.stated(
        "editor.snapshot",
        "Both members of a pair read the slots as they were before the write: but for k, each "
        "gets what a single edit would give it.",
        EDIT,
    ),
    EDITOR.stated(
        "editor.pair-order",
        "A pair's writes have no order: exchanging its two slots exchanges their results.",
        EDIT,
    ),
    EDITOR.stated(
        "editor.clip",
        "Each slot's proposed change is scaled down to RMS c if it is larger, and else is kept.",
        EDIT,
    ),
    EDITOR.stated(
        "editor.gate",
        "The clipped change is written times η_max σ(gate([slot; proposal])).",
        EDIT,
    ),
    EDITOR.derived(
        "editor.bounded",
        "No write moves a slot by more than η_max · c in RMS, however large the proposal.",
        EDIT,
    ),
    EDITOR.derived(
        "editor.zero-change", "A proposal that equals its slot leaves it as it was.", EDIT
    ),
    SOURCE_BANK.derived(
        "editor.own-slots",
        "An edit depends on no other position's slots or action, and on no other row's bank.",
        EDIT,
    ),
    EDITOR.reading(
        "editor.progress",
        "The context holds the edits made and the edits left in the budget, each over 8.",
        EDIT,
        of=readings.PROGRESS,
    ),
    EDITOR.reading(
        "editor.clip-epsilon",
        "The clip divides by the larger of the change's RMS and 1e-6.",
        EDIT,
        of=readings.CLIP_EPSILON,
    ),
    EDITOR.composed(
        "editor.equations",
        "The written slots are those of the equations, at every size, length and magnitude.",
        EDIT,
    ),
    EDITOR.reading(
        "editor.zero-gradient",
        "Where the proposal equals its slot, the clip has the gradient of the identity.",
        EDIT,
        of=readings.GRADIENTS,
    ),
    large_scores(EDITOR, EDIT, "editor"),
    *part_clauses(EDITOR, EDIT, "editor"),
)
