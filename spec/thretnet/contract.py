"""ThRetNet's whole contract."""

from spec.architecture import Architecture
from spec.thretnet.clauses import CLAUSES
from spec.thretnet.config import ThRetNetConfig
from spec.thretnet.operations import OPERATIONS
from spec.thretnet.readings import ERRATA, READINGS
from spec.thretnet.weights import weight_layout

ARCHITECTURE = Architecture(
    name="thretnet",
    title="ThRetNet v1.3",
    config=ThRetNetConfig,
    weight_layout=weight_layout,
    operations=OPERATIONS,
    clauses=CLAUSES,
    readings=READINGS,
    errata=ERRATA,
)
