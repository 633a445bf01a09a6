"""The gated delta rule's whole contract."""

from seqconform import Spec
from spec.gdn.clauses import CLAUSES
from spec.gdn.departures import DEPARTURES
from spec.gdn.operations import OPERATIONS
from spec.gdn.statements import STATEMENTS

ARCHITECTURE = Spec(
    name="gdn",
    title="The gated delta rule",
    operations=OPERATIONS,
    clauses=CLAUSES,
    statements=STATEMENTS,
    departures=DEPARTURES,
)
