"""Everything that decides a run, in a form that can be sent to another process."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from pydantic import Field

from seqconform.conformance.core.results import Dtype, Level, Profile
from seqconform.spec.clause import ABOUT_THE_DOCUMENT, Clause, Frozen

BUILT_IN = {"reference": "seqconform.impls.reference", "compiled": "seqconform.impls.compiled"}

LIBRARIES = {  # these grade the model that --model names
    "transformers": "seqconform.impls.third_party.transformers_lm",
    "mlx-lm": "seqconform.impls.third_party.mlx_lm_models",
}


class OwnFiles(Frozen):
    """The user's model: the paths of --weights, --config and --tokens."""

    spec: str
    weights: str
    config: str | None = None
    tokens: str | None = None


class Plan(Frozen):
    target: str
    command: bool = False  # whether `target` is a shell command, and no adapter
    model: str | None = None
    trust_remote_code: bool = False
    directory: str = Field(default_factory=lambda: str(Path.cwd()))  # where `target` is looked up
    python: str | None = None
    import_path: tuple[str, ...] = ()  # a calling program's sys.path
    specs: tuple[str, ...] = ()  # empty: all
    folders: dict[str, str] = Field(default_factory=dict)  # of the specs that were given as paths
    clauses: tuple[str, ...] = ()  # patterns; empty: all
    excluded: tuple[str, ...] = ()  # patterns
    exit_first: bool = False
    level: Level = "reading"
    profile: Profile = "standard"
    dtype: Dtype = "float32"
    device: str = "cpu"
    seed: int = 0
    own: OwnFiles | None = None
    timeout: float = 120.0
    max_memory_gib: float | None = None  # None: half of the machine's
    # Each leads from a pattern of clauses to a reason.
    known_failures: dict[str, str] = Field(default_factory=dict)  # these may give wrong numbers
    known_errors: dict[str, str] = Field(default_factory=dict)  # these may give no usable result
    strict: bool = False
    jobs: int = 1
    jobs_chosen: bool = True  # if not, they are the most that the machine has room for
    gateways: tuple[str, ...] = ()

    @property
    def named(self) -> list[str]:
        """The target, as a command line gives it."""
        words = ["--command", self.target] if self.command else [self.target]
        words += ["--model", self.model] if self.model else []
        return [*words, "--trust-remote-code"] if self.trust_remote_code else words

    @property
    def title(self) -> str:
        return f"{self.target} {self.model}" if self.model else self.target

    @property
    def worker_arguments(self) -> list[str]:
        if self.command:
            return ["--command", self.target]
        target = (BUILT_IN | LIBRARIES).get(self.target, self.target)
        # Nothing in the user's folder may stand in for what our own adapters import.
        return [target] if target.startswith("seqconform.") else [target, self.directory]

    def covers(self, clause: Clause) -> bool:
        return not self.specs or clause.spec in self.specs

    def selects(self, clause: Clause) -> bool:
        return (
            self.covers(clause)
            and (self.level == "reading" or clause.basis in ABOUT_THE_DOCUMENT)
            and (not self.clauses or any(matches(clause.id, each) for each in self.clauses))
            and not any(matches(clause.id, each) for each in self.excluded)
        )


def matches(clause_id: str, pattern: str) -> bool:
    """A pattern is an id, its leading parts (`SPEC.PART`), or a glob."""
    return fnmatchcase(clause_id, pattern) or clause_id.startswith(f"{pattern}.")


def reason_in(table: Mapping[str, str], clause_id: str) -> str | None:
    """That of the first pattern which matches the clause."""
    return next((why for pattern, why in table.items() if matches(clause_id, pattern)), None)
