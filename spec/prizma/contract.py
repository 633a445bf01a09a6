"""Prizma-Seq's whole contract."""

from spec.architecture import Architecture
from spec.prizma.clauses import CLAUSES
from spec.prizma.config import PrizmaConfig
from spec.prizma.operations import OPERATIONS
from spec.prizma.readings import ERRATA, READINGS
from spec.prizma.weights import weight_layout

ARCHITECTURE = Architecture(
    name="prizma",
    title="Prizma-Seq",
    config=PrizmaConfig,
    weight_layout=weight_layout,
    operations=OPERATIONS,
    clauses=CLAUSES,
    readings=READINGS,
    errata=ERRATA,
)
