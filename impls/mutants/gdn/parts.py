"""The faults that any kernel can have."""

from impls.mutants.every_part import in_every_part

ENTRIES = in_every_part("gdn")
