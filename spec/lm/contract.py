"""The whole contract of any causal language model."""

from seqconform.spec.architecture import Spec
from seqconform.spec.lm.clauses import CLAUSES
from seqconform.spec.lm.operations import OPERATIONS

ARCHITECTURE = Spec(
    name="lm", title="Any causal language model", operations=OPERATIONS, clauses=CLAUSES
)
