"""Every requirement on a ThRetNet implementation, from its smallest parts to the whole model."""

from spec.thretnet.clauses import cell, maps, memory, model

CLAUSES = maps.CLAUSES + memory.CLAUSES + cell.CLAUSES + model.CLAUSES
