"""Prizma-Seq's whole contract."""

from seqconform.spec.architecture import Spec
from seqconform.spec.prizma.clauses import CLAUSES
from seqconform.spec.prizma.config import PrizmaConfig
from seqconform.spec.prizma.departures import DEPARTURES
from seqconform.spec.prizma.operations import OPERATIONS
from seqconform.spec.prizma.readings import ERRATA, READINGS
from seqconform.spec.prizma.statements import STATEMENTS
from seqconform.spec.prizma.weights import weight_layout
from seqconform.spec.tensor import Array


def _scoring_problem(config: PrizmaConfig, row: Array) -> str:
    surprised = config.surprise_gate and config.n_delta == 1 and config.write_mode == "delta"
    noisy = config.precision_gate == "random" or (surprised and config.surprise_mode == "random")
    if config.use_workspace and noisy:
        return "its config has a random gate, so no single result is right"
    if config.learned_pos and len(row) > config.max_len:
        return f"it has {len(row):,} tokens, but max_len is {config.max_len:,}"
    return ""


ARCHITECTURE = Spec(
    name="prizma",
    title="Prizma-Seq",
    config=PrizmaConfig,
    weight_layout=weight_layout,
    operations=OPERATIONS,
    clauses=CLAUSES,
    readings=READINGS,
    errata=ERRATA,
    statements=STATEMENTS,
    departures=DEPARTURES,
    scoring_problem=_scoring_problem,
)
