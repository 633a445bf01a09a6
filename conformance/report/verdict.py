"""A report's verdicts, each with what it does and does not cover."""

from collections import Counter, defaultdict
from typing import Literal, NamedTuple

from seqconform.conformance.core.plan import matches
from seqconform.conformance.core.results import Level, Outcome, Range, Report, Result, Values
from seqconform.conformance.report.wording import counted, note, some
from seqconform.spec.clause import ABOUT_THE_DOCUMENT

Verdict = Literal[
    "conforms",
    "conforms with limits",
    "has known failures",
    "unverified",
    "inconclusive",
    "fails",
    "nothing graded",
    "incomplete",
]
TONES: dict[Verdict, str] = {
    "conforms": "good",
    "conforms with limits": "limited",
    "has known failures": "warning",
    "unverified": "warning",
}  # any other is bad
_MOST_NAMED = 4  # skipped clauses, before they are only counted
HEADERS = ("Graded", "Verdict", "Against the document", "Limits")
_COUNTED: dict[Outcome, str] = {
    "fail": "failed",
    "echo": "following from those",
    "error": "in error",
    "inconclusive": "inconclusive",
    "known_failure": "known to fail",
    "not shown": "unverified",
    "not_offered": "skipped",
}


class Tally(NamedTuple):
    verdict: Verdict
    outcomes: Counter[Outcome]  # of the chosen clauses on the operations that are offered

    @property
    def tone(self) -> str:
        return TONES.get(self.verdict, "bad")

    @property
    def passed(self) -> str:
        return f"{self.outcomes['pass']} of {counted(self.outcomes.total(), 'clause')}"

    @property
    def counts(self) -> str:
        found, passed = self.outcomes, self.passed
        others = [
            f"{found[outcome]} {word}" for outcome, word in _COUNTED.items() if found[outcome]
        ]
        return ", ".join([f"{passed} passed", *others]) if others else passed

    def __str__(self) -> str:
        return f"{self.verdict}: {self.counts}"


def graded_specs(report: Report) -> list[str]:
    chosen = {each.spec for each in report.results if report.concerns(each)}
    return [spec for spec in report.specs if spec in chosen] or report.offered_specs or report.specs


def _on_offer(report: Report, spec: str | None) -> list[Result]:
    """The clauses on the graded specs' offered operations, whether the run chose them or not."""
    specs, offered = [spec] if spec else graded_specs(report), {*report.implementation.operations}
    own = (each for each in report.results if each.spec in specs and (each.scored or each.red))
    return [each for each in own if offered >= {*each.operations}]


def left_out(report: Report) -> int:
    """How many clauses on the offered operations the run's options left out."""
    return sum(not each.selected for each in _on_offer(report, None))


def tally(report: Report, spec: str | None = None, level: Level = "reading") -> Tally:
    """Judge one spec, or all that were graded, on every clause or against the document alone."""
    results = _on_offer(report, spec)
    results = [x for x in results if level == "reading" or x.basis in ABOUT_THE_DOCUMENT]

    def outcome(result: Result) -> Outcome:
        # Wrong numbers may come from a fault, or from a reading that was not declared.
        wrong = result.counterexample and result.status != "error" and not result.unusable
        open_to_doubt = level == "document" and result.basis == "composed" and wrong
        return "not shown" if open_to_doubt else result.outcome

    found = Counter(outcome(each) for each in results if each.selected)
    limited = found["pass"] < len(results) or declared(report, spec) or unseen(report, spec)
    in_order: dict[Verdict, object] = {
        "incomplete": not report.complete,
        "fails": found["fail"] or found["error"] or found["echo"],
        "inconclusive": found["inconclusive"],
        "has known failures": found["known_failure"],
        "unverified": found["not shown"],
        "nothing graded": not found["pass"],
        "conforms with limits": limited,
        "conforms": True,
    }
    return Tally(next(verdict for verdict, holds in in_order.items() if holds), found)


def _operations(report: Report, spec: str) -> list[str]:
    named = (name for each in report.results if each.spec == spec for name in each.operations)
    return sorted(dict.fromkeys(named), key=lambda name: not name.endswith(".model"))


def subject(report: Report, spec: str) -> str:
    """The operations that this run graded."""
    chosen = {name for x in report.results if report.concerns(x) for name in x.operations}
    every = _operations(report, spec)
    graded = [name for name in every if name in chosen]
    if len(graded) > 2:
        return (
            f"{spec} ({'all' if graded == every else f'{len(graded)} of'} {len(every)} operations)"
        )
    return ", ".join(graded) or spec


def not_offered(report: Report, spec: str) -> str:
    absent = [x for x in _operations(report, spec) if x not in report.implementation.operations]
    return f"Not offered: {some(absent)}" if absent else ""


def declared(report: Report, spec: str | None = None) -> list[str]:
    """In a few words each, what the adapter said before the run that it does not do."""
    offer, results = report.implementation, _on_offer(report, spec)
    operations = dict.fromkeys(name for each in results for name in each.operations)
    specs = tuple({f"{each.spec}." for each in results})
    sizes = (offer.supports.get(operation, {}).items() for operation in operations)
    found = list(dict.fromkeys(_only(*size) for table in sizes for size in table))
    for word, has in (("gradient", offer.gradients), ("view", offer.views)):
        if not has and any(word in each.clause for each in results):
            found.append(f"no {word}s")
    if not offer.loads_weights and any(each.doubt == "not shown" for each in results):
        found.append("loads no weights")
    found += [f"{x} as {choice}" for x, choice in offer.readings.items() if x.startswith(specs)]
    if unsupported := [x for x in offer.unsupported if any(matches(r.clause, x) for r in results)]:
        found.append(f"unsupported: {some(unsupported)}")
    return found


def _only(name: str, values: Values) -> str:
    if isinstance(values, Range):
        span = values.span
        steps = f" in steps of {span.step}" if span.step > 1 else ""
        return f"{name} from {span[0]} to {span[-1]}{steps}"
    return f"{name} = {values if isinstance(values, str) else ' or '.join(map(str, values))}"


def unseen(report: Report, spec: str | None = None) -> dict[str, list[str]]:
    """Each situation that the user's weights did not lead to, with the clauses that lacked it."""
    found = defaultdict(list)
    for each in _on_offer(report, spec):
        for situation in each.unseen:
            found[situation].append(each.clause)
    return found


def limits(report: Report, spec: str) -> list[str]:
    """All that keeps a verdict from covering the offered operations in full, a sentence each."""
    found = [f"Declared: {'; '.join(words)}."] if (words := declared(report, spec)) else []
    reasons: dict[str, list[str]] = defaultdict(list)
    for each in _on_offer(report, spec):
        if each.status == "not_offered" and not each.red:
            reasons[note(each)].append(each.clause)
    for why, clauses in reasons.items():
        named = some(clauses) if len(clauses) <= _MOST_NAMED else counted(len(clauses), "clause")
        found.append(f"Skipped {named}: {why.removesuffix('.')}.")
    found += [
        f"With these weights, {some(clauses)} did not see {situation}, so that is untested there."
        for situation, clauses in unseen(report, spec).items()
    ]
    if others := report.implementation.other_operations:
        found.append(f"Not graded, since their specs are not loaded: {some(others)}.")
    return found


def why_unverified(report: Report, spec: str) -> str:
    """What a verdict of "unverified" against the document means here, if that is the verdict."""
    if tally(report, spec, "document").verdict != "unverified":
        return ""
    if not report.implementation.loads_weights:
        return "A model that loads no weights can be held to itself, but not to the document."
    if not any(each.red for each in report.results if each.spec == spec):
        return "As declared, it departs from the equations that we have for the document."
    return (
        "It departs from the document's equations under our readings. Either it is wrong, or it "
        "reads the document in another way: declare that in READINGS."
    )


def against_the_document(report: Report, spec: str) -> Tally | None:
    """None if no document covers any of the spec's operations that are offered."""
    has_one = any(each.basis in ABOUT_THE_DOCUMENT for each in _on_offer(report, spec))
    return tally(report, spec, "document") if has_one else None


def row(report: Report, spec: str) -> tuple[str, str, str, str]:
    """Under HEADERS."""
    absent = [f"{text}."] if (text := not_offered(report, spec)) else []
    document = str(against_the_document(report, spec) or "")
    notes = " ".join([*limits(report, spec), *absent])
    return subject(report, spec), str(tally(report, spec)), document, notes
