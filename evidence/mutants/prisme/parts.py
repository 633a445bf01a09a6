"""The faults that any kernel can have."""

from evidence.mutants.every_part import in_every_part

ENTRIES = in_every_part("prisme")
