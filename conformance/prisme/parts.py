"""Each operation below the model, with its equation."""

from collections.abc import Callable
from typing import Any

from seqconform import Part
from seqconform.conformance.common.part import by_operation
from seqconform.spec.prisme import operations
from seqconform.spec.prisme.config import PrismeConfig
from seqconform.spec.prisme.equations import workspace
from seqconform.spec.prisme.equations.backbone import backbone

SLOT_AXES = "B T slot w"


def _parsing(equation: Callable[..., Any]) -> Callable[..., Any]:
    return lambda config, *arguments: equation(PrismeConfig(**config), *arguments)


BACKBONE = Part(operations.BACKBONE, _parsing(backbone))
BANK = Part(operations.BANK, _parsing(workspace.bank))
EDIT = Part(operations.EDIT, _parsing(workspace.edit))
CONTROLLER = Part(
    operations.CONTROLLER, _parsing(workspace.controller), untrained=("costs",), chosen=("actions",)
)
READOUT = Part(operations.READOUT, _parsing(workspace.readout))
PARTS = by_operation(BACKBONE, BANK, EDIT, CONTROLLER, READOUT)
