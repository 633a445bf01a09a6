"""PRISME's whole contract."""

from seqconform.spec.architecture import Spec
from seqconform.spec.prisme.clauses import CLAUSES
from seqconform.spec.prisme.config import PrismeConfig
from seqconform.spec.prisme.departures import DEPARTURES
from seqconform.spec.prisme.operations import OPERATIONS
from seqconform.spec.prisme.readings import ERRATA, READINGS
from seqconform.spec.prisme.statements import STATEMENTS
from seqconform.spec.prisme.weights import weight_layout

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
