"""Prizma-Seq's whole contract."""

from spec.architecture import Spec
from spec.prizma.clauses import CLAUSES
from spec.prizma.config import PrizmaConfig
from spec.prizma.departures import DEPARTURES
from spec.prizma.operations import OPERATIONS
from spec.prizma.readings import ERRATA, READINGS
from spec.prizma.statements import STATEMENTS
from spec.prizma.weights import weight_layout
from spec.tensor import Array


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
