"""The gated delta rule's whole contract."""

from seqconform import Spec
from seqconform.spec.gdn.clauses import CLAUSES
from seqconform.spec.gdn.departures import DEPARTURES
from seqconform.spec.gdn.operations import OPERATIONS
from seqconform.spec.gdn.statements import STATEMENTS

ARCHITECTURE = Spec(
    name="gdn",
    title="The gated delta rule",
    operations=OPERATIONS,
    clauses=CLAUSES,
    statements=STATEMENTS,
    departures=DEPARTURES,
)
