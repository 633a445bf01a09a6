"""What a run found: the format of report.json, and the rule that gives its exit status."""

from typing import Literal, TypeAlias

from pydantic import Field

from seqconform.spec.clause import Basis, Frozen

Status = Literal["pass", "fail", "error", "not_offered", "known_failure"]
Profile = Literal["quick", "standard", "deep"]
Level = Literal["document", "reading"]
Dtype = Literal["float32", "tf32", "float16", "bfloat16"]
Doubt = Literal["inconclusive", "not shown"]
Outcome = Literal[Status, Doubt, "echo"]
Observed = Literal["right", "silently wrong", "refused", "crashed"]


class Range(Frozen):
    """Python's range."""

    start: int
    stop: int
    step: int

    @property
    def span(self) -> range:
        return range(self.start, self.stop, self.step)


Values: TypeAlias = Range | tuple[bool | int | float | str | None, ...] | str
"""Those that a size may have. A string is another axis, which it must equal: "W", or "W-1"."""

Declared: TypeAlias = dict[str, dict[str, Values]]


class Margin(Frozen):
    """The largest error seen against one limit."""

    limit: str
    error: float
    allowed: float
    unit: Literal["oracle", "absolute", "eps"] = Field(
        description="oracle: multiples of the oracle's own error. Only older reports have eps."
    )

    @property
    def used(self) -> float:
        return self.error / self.allowed


class Sample(Frozen):
    """One value of a result. The numbers are text, since JSON has no NaN."""

    where: str
    expected: str
    actual: str
    wrong: bool


class Difference(Frozen):
    """Where a result first departs from what was expected."""

    what: str
    where: str
    expected: str
    actual: str
    wrong_values: int
    total_values: int
    error_by_position: tuple[float, ...] = Field(
        default=(), description="Per token, the largest error as a multiple of the limit."
    )
    largest: Sample | None = Field(default=None, description="The value that is furthest off.")
    nearby: dict[str, tuple[Sample, ...]] = Field(
        default={}, description="Per token or row around the first wrong value, a few values."
    )


class Counterexample(Frozen):
    inputs: dict[str, str] = Field(description="Each input of the shrunk case, described briefly.")
    difference: Difference | None = None
    file: str | None = Field(default=None, description="The saved case, relative to the report.")
    flaky: bool = Field(default=False, description="True if the case passed when it was repeated.")
    diagnosis: tuple[str, ...] = Field(default=(), description="What was found of the cause.")
    script: str = Field(default="", description="A program that shows it with the library alone.")
    script_file: str | None = Field(default=None, description="Where that program was saved.")


class Result(Frozen):
    clause: str
    spec: str
    status: Status
    text: str
    section: str
    basis: Basis
    operations: tuple[str, ...]
    depth: int = Field(default=0, description="How deep inside larger operations its own lie.")
    scored: bool = Field(description="False for a clause about the document itself.")
    selected: bool = Field(default=True, description="False if the run's options left it out.")
    doubt: Doubt | None = Field(
        default=None,
        description="For `not_offered`. inconclusive: it could not be shown, and nothing declared "
        "that, so the run fails. not shown: a declaration leaves the document unverified.",
    )
    echo_of: str | None = Field(
        default=None, description="For a failure, a plainer clause whose failure can explain it."
    )
    unusable: bool = Field(
        default=False, description="True if it gave no result, a NaN or one of the wrong shape."
    )
    observed: Observed | None = Field(
        default=None, description="What happened when an unsupported clause was tried all the same."
    )
    message: str = ""
    declaration: str = Field(default="", description="The line that would declare this outcome.")
    unseen: tuple[str, ...] = Field(
        default=(), description="Situations that the model's own weights never led to."
    )
    cases: int = Field(default=0, description="Cases that ran and held.")
    declined: int = Field(default=0, description="Cases that the adapter declined.")
    margins: tuple[Margin, ...] = ()
    sizes: dict[str, tuple[int, ...]] = Field(
        default={}, description="Per axis or config field, its values in the cases that held."
    )
    shapes: tuple[dict[str, bool | int | float | str | None], ...] = Field(
        default=(), description="The combinations that it ran at, of the sizes in COMPILES_FOR."
    )
    counterexample: Counterexample | None = None
    output: str = Field(default="", description="The end of the adapter's stdout and stderr.")
    reproduce: tuple[str, ...] = ()
    seconds: float = 0.0

    @property
    def broke(self) -> bool:
        return self.status in ("fail", "error")

    @property
    def outcome(self) -> Outcome:
        # Before format 3, a clause was inconclusive only if most of its cases were declined.
        if self.status == "not_offered" and self.declined:
            return "inconclusive"
        return "echo" if self.echo_of else self.doubt or self.status

    @property
    def red(self) -> bool:
        """Whether it fails the run: it neither passed, nor was declared before the run."""
        return self.broke or self.outcome == "inconclusive"

    @property
    def tightest(self) -> Margin | None:
        return max(self.margins, key=lambda margin: margin.used, default=None)


class Implementation(Frozen):
    name: str
    framework: str
    operations: tuple[str, ...]
    loads_weights: bool
    supports: Declared = Field(default={}, description="The adapter's SUPPORTS.")
    compiles_for: dict[str, tuple[str, ...]] = Field(
        default={}, description="The adapter's COMPILES_FOR."
    )
    gradients: bool = Field(default=True, description="False if it has no backward pass.")
    views: bool = Field(default=True, description="False if it takes only contiguous arrays.")
    unsupported: dict[str, str] = Field(default={}, description="The adapter's UNSUPPORTED.")
    readings: dict[str, str] = Field(default={}, description="The adapter's READINGS.")
    other_operations: tuple[str, ...] = Field(
        default=(), description="Those that it offers of specs that this run did not load."
    )
    versions: dict[str, str]

    @property
    def specs(self) -> set[str]:
        return {name.partition(".")[0] for name in self.operations}


class RunInfo(Frozen):
    started: str
    seconds: float
    seed: int
    profile: Profile
    level: Level
    dtype: Dtype
    device: str
    checkpoint: str | None = Field(default=None, description="The file given as --weights.")
    strict: bool = False
    machine: str
    versions: dict[str, str] = Field(description="The grader's own.")


class Report(Frozen):
    """The grades of one implementation."""

    format_version: Literal[1, 2, 3] = 3
    implementation: Implementation
    run: RunInfo
    complete: bool = Field(description="False if the run was cut short.")
    problems: tuple[str, ...] = Field(
        default=(), description="What fails the run apart from its clauses."
    )
    results: tuple[Result, ...]

    @property
    def specs(self) -> list[str]:
        return list(dict.fromkeys(result.spec for result in self.results))

    @property
    def offered_specs(self) -> list[str]:
        offered = self.implementation.specs
        return [spec for spec in self.specs if spec in offered]

    @property
    def failures(self) -> list[Result]:
        """The smallest parts come first: a fault in one explains the failures of what holds it."""
        own = (each for each in self.results if each.red and not each.echo_of)
        return sorted(own, key=lambda each: (not each.broke, -each.depth))

    def concerns(self, result: Result) -> bool:
        """Whether the run chose the clause, and the adapter has its operations."""
        return result.selected and set(result.operations) <= set(self.implementation.operations)

    @property
    def exit_status(self) -> int:
        """0 only if some clause passed, and each of the others passed or was declared."""
        if self.problems or not self.complete or any(each.red for each in self.results):
            return 1
        statuses = {each.status for each in self.results if each.scored}
        return 0 if "pass" in statuses else 1 if "known_failure" in statuses else 2

    def __bool__(self) -> bool:
        return self.exit_status == 0
