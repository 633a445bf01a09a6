"""Each operation below the model, with its equation."""

from typing import Any

from seqconform import Array, Part, also_as
from seqconform.conformance.common.model_equations import Config
from seqconform.conformance.common.part import by_operation
from seqconform.spec.thretnet import operations
from seqconform.spec.thretnet.config import ThRetNetConfig
from seqconform.spec.thretnet.equations import maps, memory
from seqconform.spec.thretnet.equations.cell import cell
from seqconform.spec.thretnet.equations.model import regions
from seqconform.spec.thretnet.rearranged import scored_twice, summed_by_token


def _cell(config: Config, *arguments: Any) -> tuple[Array, Array]:
    out, bank = cell(ThRetNetConfig(**config), *arguments)
    return out, bank.state


SHOCK = Part(operations.SHOCK, maps.shock)
BUTTERFLY = Part(operations.BUTTERFLY, maps.butterfly)
LIFT = Part(operations.LIFT, maps.lift)
REDUCTION = Part(operations.REDUCTION, maps.reduction)
CLASS_PHASE = Part(operations.CLASS_PHASE, maps.class_phase)
DECAYED_SUM = Part(operations.DECAYED_SUM, also_as(memory.decayed_sum, summed_by_token))
PARALLEL = Part(operations.PARALLEL_RETENTION, also_as(memory.parallel_retention, scored_twice))
# No weight affects the count, and its root has no slope at zero.
RECURRENT = Part(operations.RECURRENT_RETENTION, memory.recurrent_retention, untrained=("count",))
FROZEN = Part(operations.FROZEN_READ, memory.frozen_read)
HEAD_NORM = Part(operations.HEAD_NORM, memory.head_norm)
SELECTION = Part(operations.SELECT_BANKS, memory.select_banks)
CELL = Part(operations.CELL, _cell)
REGIONS = Part(operations.REGIONS, lambda config, tokens: regions(ThRetNetConfig(**config), tokens))
PARTS = by_operation(
    *(SHOCK, BUTTERFLY, LIFT, REDUCTION, CLASS_PHASE, DECAYED_SUM, PARALLEL, RECURRENT),
    *(FROZEN, HEAD_NORM, SELECTION, CELL, REGIONS),
)
