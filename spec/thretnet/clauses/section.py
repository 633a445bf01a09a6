"""The document's sections, each of which writes the clauses that come from it."""

from spec.section import Section

GEOMETRY = Section("thretnet", "Fixed geometry")
REGIONS = Section("thretnet", "Regions and chronological cuts")
BANKS = Section("thretnet", "Memory banks")
HEADS = Section("thretnet", "Quantum read heads and memory writers")
RETENTION = Section("thretnet", "Retention")
CLASSES = Section("thretnet", "Class-phase attention and position")
LAYER = Section("thretnet", "Layer structure")
BUTTERFLIES = Section("thretnet", "Butterflies")
