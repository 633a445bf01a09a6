"""The faults that any kernel can have."""

from evidence.mutants.every_part import in_every_part
from evidence.mutants.gdn.every_operation import in_every_operation

ENTRIES = in_every_part("kda") + in_every_operation("kda")
