"""The gated delta rule's whole contract."""

from seqconform import Spec
from seqconform.spec.gdn import departures
from seqconform.spec.gdn.clauses import CLAUSES
from seqconform.spec.gdn.operations import OPERATIONS, SCANS
from seqconform.spec.gdn.statements import STATEMENTS

SCALE = departures.scale_reading("gdn", *(each.name for each in SCANS))

ARCHITECTURE = Spec(
    name="gdn",
    title="The gated delta rule",
    operations=OPERATIONS,
    clauses=CLAUSES,
    readings=(SCALE,),
    statements=STATEMENTS,
    departures=(
        *departures.of_the_rule(SCALE),
        *departures.OF_THE_NORM,
        *departures.OF_THE_GATES,
        *departures.OF_THE_POOL,
        *departures.OF_THE_CONVOLUTION,
    ),
)
