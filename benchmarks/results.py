"""What a run reports."""

import statistics
from collections.abc import Sequence
from typing import Literal, Self

from pydantic import Field, computed_field

from seqconform.spec.clause import Frozen

Verdict = Literal["met", "missed", "peer absent", "no target", "outputs disagree"]


class Spread(Frozen):
    """A quantity over the rounds of a run."""

    median: float
    least: float
    most: float

    @classmethod
    def of(cls, samples: Sequence[float]) -> Self:
        return cls(median=statistics.median(samples), least=min(samples), most=max(samples))

    @classmethod
    def of_ratios(cls, above: Sequence[float], below: Sequence[float]) -> Self:
        """Round by round, so that a drift in the machine's speed cancels."""
        return cls.of([one / other for one, other in zip(above, below, strict=True)])


class Timing(Frozen):
    name: str
    setting: str
    threads: int
    seconds: Spread = Field(description="Per call, or per token when decoding.")
    ratio: Spread = Field(description="Its time over that of `compiled`.")
    peak_bytes: int | None
    error: float | None = Field(description="Against `reference`, over the RMS of its outputs.")


class CaseResult(Frozen):
    name: str
    title: str
    timings: tuple[Timing, ...]
    target: float | None
    peer: str | None = Field(description="The peer that the target is measured against.")
    verdict: Verdict
    disagreements: tuple[str, ...]


class Claim(Frozen):
    """A measured quantity that has an upper limit."""

    name: str
    title: str
    measured: float
    limit: float
    unit: str
    detail: str = ""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def verdict(self) -> Verdict:
        return "met" if self.measured <= self.limit else "missed"


class Report(Frozen):
    format_version: int = 1
    hardware: str
    versions: dict[str, str]
    smoke: bool
    rounds: int
    absent: tuple[str, ...] = Field((), description="The peers that could not be run.")
    cases: tuple[CaseResult, ...] = ()
    claims: tuple[Claim, ...] = ()
