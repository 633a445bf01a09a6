"""What a run found. This is the format of report.json."""

from collections import Counter
from typing import Literal, TypeAlias

from pydantic import Field

from seqconform.spec.clause import ABOUT_THE_DOCUMENT, Basis, Frozen

Status = Literal["pass", "fail", "error", "not_offered", "known_failure"]
Profile = Literal["quick", "standard", "deep"]
Level = Literal["document", "reading"]
Dtype = Literal["float32", "tf32", "float16", "bfloat16"]
Doubt = Literal["inconclusive", "not shown"]
Outcome = Literal[Status, Doubt, "echo"]
Verdict = Literal[
    "conforms", "conforms in part", Doubt, "known failures", "fails", "nothing graded", "incomplete"
]


class Range(Frozen):
    """Python's range."""

    start: int
    stop: int
    step: int


Values: TypeAlias = Range | tuple[bool | int | float | str | None, ...] | str
"""Those that a size may have. A string is another axis, which it must equal."""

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
        description="Set where `not_offered` stands for a clause that is offered but has no "
        "verdict: most of its cases were declined (inconclusive), or it could not be judged.",
    )
    echo_of: str | None = Field(
        default=None, description="For a failure, a plainer clause whose failure can explain it."
    )
    message: str = ""
    cases: int = Field(default=0, description="Cases that ran and held.")
    declined: int = Field(default=0, description="Cases that the adapter declined.")
    margins: tuple[Margin, ...] = ()
    sizes: dict[str, tuple[int, ...]] = Field(
        default={}, description="Per axis or config field, its values in the cases that held."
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
        return "echo" if self.echo_of else self.doubt or self.status

    @property
    def tightest(self) -> Margin | None:
        return max(self.margins, key=lambda margin: margin.used, default=None)


class Implementation(Frozen):
    name: str
    framework: str
    operations: tuple[str, ...]
    loads_weights: bool
    supports: Declared = Field(default={}, description="The adapter's SUPPORTS.")
    gradients: bool = Field(default=True, description="False if it has no backward pass.")
    readings: dict[str, str] = Field(default={}, description="The adapter's READINGS.")
    versions: dict[str, str]


class Run(Frozen):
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


class Tally(Frozen):
    """A verdict with the counts behind it."""

    verdict: Verdict
    outcomes: Counter[Outcome]  # of the chosen clauses on the operations that are offered
    total: int  # with all other clauses
    declined_cases: int


class Report(Frozen):
    """The grades of one implementation."""

    format_version: Literal[1, 2] = 2
    implementation: Implementation
    run: Run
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
        offered = {name.partition(".")[0] for name in self.implementation.operations}
        return [spec for spec in self.specs if spec in offered]

    @property
    def failures(self) -> list[Result]:
        """The smallest parts come first: a fault in one explains the failures of what holds it."""
        own = (each for each in self.results if each.broke and not each.echo_of)
        return sorted(own, key=lambda each: -each.depth)

    def concerns(self, result: Result) -> bool:
        """Whether the run chose the clause, and the adapter has its operations."""
        return result.selected and set(result.operations) <= set(self.implementation.operations)

    def tally(self, spec: str | None = None, level: Level = "reading") -> Tally:
        """Judge one spec, or all those offered, against the document or the full reading."""
        specs = [spec] if spec else self.offered_specs or self.specs
        counted = [
            result
            for result in self.results
            if result.spec in specs and (result.scored or result.broke)
            if level == "reading" or result.basis in ABOUT_THE_DOCUMENT
        ]

        def outcome(result: Result) -> Outcome:
            # The fault may lie in what the document states, or in a reading that was not declared.
            undecided = level == "document" and result.basis == "composed"
            return "not shown" if undecided and result.counterexample else result.outcome

        outcomes = Counter(map(outcome, filter(self.concerns, counted)))
        in_order: dict[Verdict, object] = {
            "incomplete": not self.complete,
            "fails": outcomes["fail"] or outcomes["error"] or outcomes["echo"],
            "known failures": outcomes["known_failure"],
            "not shown": outcomes["not shown"],
            "nothing graded": not outcomes["pass"],
            "inconclusive": outcomes["inconclusive"],
            "conforms in part": outcomes["pass"] < len(counted),
            "conforms": True,
        }
        return Tally(
            verdict=next(verdict for verdict, holds in in_order.items() if holds),
            outcomes=outcomes,
            total=len(counted),
            declined_cases=sum(result.declined for result in counted),
        )

    @property
    def exit_status(self) -> int:
        tally = self.tally()
        if self.problems or tally.verdict in ("fails", "incomplete"):
            return 1
        return 0 if tally.outcomes["pass"] or tally.outcomes["known_failure"] else 2
