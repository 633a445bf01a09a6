"""PRISME's whole contract."""

from spec.architecture import Spec
from spec.prisme.clauses import CLAUSES
from spec.prisme.config import PrismeConfig
from spec.prisme.departures import DEPARTURES
from spec.prisme.operations import OPERATIONS
from spec.prisme.readings import ERRATA, READINGS
from spec.prisme.statements import STATEMENTS
from spec.prisme.weights import weight_layout

ARCHITECTURE = Spec(
    name="prisme",
    title="PRISME v1",
    config=PrismeConfig,
    weight_layout=weight_layout,
    operations=OPERATIONS,
    clauses=CLAUSES,
    readings=READINGS,
    errata=ERRATA,
    statements=STATEMENTS,
    departures=DEPARTURES,
)
