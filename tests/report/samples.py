"""Reports made to order."""

from seqconform.conformance.core.results import (
    Counterexample,
    Difference,
    Implementation,
    Margin,
    Report,
    RunInfo,
)
from seqconform.conformance.suites.results import result_of
from seqconform.spec.architecture import architectures

PRIZMA = architectures()["prizma"]
MARKUP = "<script>alert(1)</script> | ``` [a](b) **c** [red] ]]> &amp; \x1b[2J\x00 \u202e"


def report(statuses, text="mine", operations=("prizma.delta_scan",), **changes):
    """Prizma's other clauses are not offered. `text` stands wherever an adapter's words can."""

    def result(clause):
        status = statuses.get(clause.id, "not_offered")
        if status == "not_offered":
            return result_of(PRIZMA, clause, status)
        margin = Margin(
            limit="scan", error=12 if status == "pass" else 4800, allowed=1200, unit="eps"
        )
        if status == "pass":
            return result_of(PRIZMA, clause, status, cases=5, margins=(margin,))
        difference = Difference(
            what="out",
            where="[T=2]",
            expected="1",
            actual="2",
            wrong_values=2,
            total_values=4,
            error_by_position=(0, 0.01, 2, 4),
        )
        example = Counterexample(inputs={"q": "[4] 1 2 3 4"}, difference=difference)
        return result_of(
            PRIZMA, clause, status, text, output=text, counterexample=example, margins=(margin,)
        )

    versions = {"python": "3.11", "numpy": "2.0", "library": text}
    return Report(
        implementation=Implementation(
            name=text,
            framework="numpy",
            operations=operations,
            loads_weights=True,
            versions=versions,
        ),
        run=RunInfo(
            started="2026-01-01T00:00:00+00:00",
            seconds=1,
            seed=7,
            profile="standard",
            level="reading",
            dtype="float32",
            device="cpu",
            machine="Linux",
            versions={"seqconform": "0.1.0"},
        ),
        results=tuple(result(each) for each in PRIZMA.clauses),
        **{"complete": True} | changes,
    )
