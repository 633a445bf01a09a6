"""ThRetNet's whole contract."""

from seqconform.spec.architecture import Spec
from seqconform.spec.tensor import Array
from seqconform.spec.thretnet.clauses import CLAUSES
from seqconform.spec.thretnet.config import ThRetNetConfig
from seqconform.spec.thretnet.departures import DEPARTURES
from seqconform.spec.thretnet.operations import OPERATIONS
from seqconform.spec.thretnet.readings import ERRATA, READINGS
from seqconform.spec.thretnet.regions import MAX_CONSUMED_EORS
from seqconform.spec.thretnet.statements import STATEMENTS
from seqconform.spec.thretnet.weights import weight_layout


def _scoring_problem(config: ThRetNetConfig, row: Array) -> str:
    too_many = (row == config.eor).sum() > MAX_CONSUMED_EORS
    return "it has a third EOR, which is never consumed" if too_many else ""


ARCHITECTURE = Spec(
    name="thretnet",
    title="ThRetNet v1.3",
    config=ThRetNetConfig,
    weight_layout=weight_layout,
    operations=OPERATIONS,
    clauses=CLAUSES,
    readings=READINGS,
    errata=ERRATA,
    statements=STATEMENTS,
    departures=DEPARTURES,
    scoring_problem=_scoring_problem,
)
