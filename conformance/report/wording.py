"""The phrases that every renderer shares."""

from collections.abc import Sequence

from seqconform.conformance.core.results import (
    Difference,
    Margin,
    Outcome,
    Report,
    Result,
    Tally,
    Values,
)

STATUS = {
    "pass": "pass",
    "fail": "FAIL",
    "error": "ERROR",
    "not_offered": "not offered",
    "known_failure": "known failure",
    "inconclusive": "inconclusive",
    "not shown": "not shown",
    "echo": "echo",
}
_NAMED = 3  # of a list, before the rest is counted


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would obey and XML cannot hold."""
    return "".join(
        each if each.isprintable() or each in "\n\t" else each.encode("unicode_escape").decode()
        for each in text
    )


def some(names: Sequence[str]) -> str:
    more = len(names) - _NAMED
    return ", ".join(names[:_NAMED]) + f" and {more} more" if more > 1 else ", ".join(names)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def counts(tally: Tally) -> str:
    """Passes are out of the clauses on what is offered, so declining a case cannot raise them."""
    words: dict[Outcome, str] = {
        "fail": "failed",
        "echo": "echoing a failure",
        "error": "in error",
        "known_failure": "known to fail",
        "inconclusive": "inconclusive",
        "not shown": "not shown",
        "not_offered": "not offered",
    }
    found = tally.outcomes
    parts = [f"{found[outcome]} {word}" for outcome, word in words.items() if found[outcome]]
    declined = f" ({counted(tally.declined_cases, 'case')} declined)" * bool(tally.declined_cases)
    return ", ".join([f"{found['pass']} of {found.total()} pass", *parts]) + declined


def offered(report: Report, spec: str) -> str:
    """The spec's operations that the adapter has."""
    known = {name for each in report.results if each.spec == spec for name in each.operations}
    names = [name.partition(".")[2] for name in report.implementation.operations if name in known]
    if len(names) == len(known):
        return f"all {len(known)} operations"
    names.sort(key=lambda name: name != "model")
    return f"{some(names) or 'none'} ({len(names)} of {len(known)} operations)"


def why_not_shown(report: Report, spec: str) -> str:
    """What a verdict of "not shown" against the document means here, if that is the verdict."""
    if report.tally(spec, "document").verdict != "not shown":
        return ""
    if not report.implementation.loads_weights:
        return "A model that loads no weights can be held to itself, but not to the document."
    composed = [each for each in report.results if each.spec == spec and each.basis == "composed"]
    if all(each.status == "error" for each in composed if each.counterexample or each.doubt):
        return "A clause on the document's equations got no result to judge."
    return (
        "It departs from the document's equations under our readings. Either it is wrong, or it "
        "reads the document in another way: declare that in READINGS."
    )


VERDICT_HEADERS = ("Spec", "Offers", "Against the document", "Against the full reading")


def verdict_rows(report: Report) -> list[tuple[str, ...]]:
    """Per spec: its name, what is offered, and the verdicts: the document's, the full reading's."""
    chosen = {each.spec for each in report.results if report.concerns(each)}
    specs = [spec for spec in report.specs if spec in chosen] or report.offered_specs
    specs = specs or report.specs
    tallies = {spec: (report.tally(spec, "document"), report.tally(spec)) for spec in specs}
    return [
        (spec, offered(report, spec), *(f"{t.verdict}: {counts(t)}" for t in tallies[spec]))
        for spec in specs
    ]


def note(result: Result) -> str:
    return f"it builds on {result.echo_of}, and fails with it" if result.echo_of else result.message


def margin(found: Margin | None) -> str:
    if found is None:
        return ""
    if found.unit == "absolute":
        return f"{found.error:.2g} of {found.allowed:g}"
    unit = " eps" if found.unit == "eps" else "× the oracle's"
    return f"{amount(found.error)} of {found.allowed:,g}{unit}"


def amount(multiple: float) -> str:
    return "over 1e9" if multiple >= 1e9 else f"{multiple:,.{int(multiple < 10)}f}"


def settings(report: Report) -> str:
    run = report.run
    level = ", readings left out" if run.level == "document" else ""
    weights = f", weights of {run.checkpoint}" if run.checkpoint else ""
    own = "".join(
        f", {name} as {choice}" for name, choice in report.implementation.readings.items()
    )
    options = level + weights + ", strict" * run.strict + own
    return f"seed {run.seed}, {run.profile} profile, {run.dtype} on {run.device}{options}"


def sizes(report: Report, spec: str) -> dict[str, str]:
    """Per operation: the sizes at which its passing clauses held, and all that it declares."""
    found: dict[str, dict[str, set[int]]] = {}
    for result in report.results:
        if result.spec == spec and result.status == "pass" and len(result.operations) == 1:
            for name, values in result.sizes.items():
                found.setdefault(result.operations[0], {}).setdefault(name, set()).update(values)
    described = {}
    for operation, values_of in found.items():
        declared = report.implementation.supports.get(operation, {})
        names = sorted({*values_of, *declared}, key=lambda name: (name.islower(), name))
        described[operation] = "; ".join(
            f"{name} {_values(sorted(values_of.get(name, ())), declared.get(name))}"
            for name in names
        )
    return described


def _values(graded: list[int], declared: Values | None) -> str:
    if isinstance(declared, str):
        return f"= {declared} only"
    if isinstance(declared, tuple):
        return ", ".join(map(str, graded or declared)) + " only"
    text = ", ".join(map(str, graded)) if len(graded) <= 3 else f"{graded[0]} to {graded[-1]}"
    return text + (f" in steps of {declared.step}" if declared and declared.step > 1 else "")


def versions(named: dict[str, str]) -> str:
    return ", ".join(f"{name} {version}" for name, version in named.items()) or "no versions given"


def distinct_failures(report: Report) -> list[list[Result]]:
    """Those that end in the same words, as one broken method's do, are told once."""
    alike: dict[object, list[Result]] = {}
    for each in report.failures:
        if report.complete or each.counterexample:
            numeric = each.counterexample and each.counterexample.difference
            alike.setdefault(each.clause if numeric else each.message, []).append(each)
    return list(alike.values())


def likewise(alike: Sequence[Result]) -> str:
    others = [each.clause for each in alike[1:]]
    return f"The same happens in {some(others)}." if others else ""


def lead(report: Report) -> str:
    """Where to start, when there is more than one failure."""
    failures = [alike[0] for alike in distinct_failures(report)]
    if len(failures) < 2 or not report.complete:
        return ""
    first = failures[0]
    if first.depth > failures[-1].depth:
        return f"Start with {first.clause}: {first.operations[0]} is the smallest part that fails."
    return f"Start with {first.clause}."


def _differences(difference: Difference) -> list[str]:
    first = f"expected {difference.expected}, got {difference.actual}"
    if difference.where == "[]":
        return [first]
    share = f"wrong values: {difference.wrong_values} of {difference.total_values}"
    if (worst := difference.largest) is None:
        return [f"first difference at {difference.where}: {first} ({share})"]
    gap = f"off by {abs(float(worst.actual) - float(worst.expected)):.3g}"
    if worst.where == difference.where:
        return [
            f"first difference at {worst.where}, the largest error too: {first} ({gap}; {share})"
        ]
    return [
        f"first difference at {difference.where}: {first} ({share})",
        f"largest error at {worst.where}: expected {worst.expected}, got {worst.actual} ({gap})",
    ]


def failure_lines(result: Result) -> list[str]:
    """What went wrong, on which input, where, and how to see it again."""
    lines = [result.message]
    example = result.counterexample
    if example:
        lines += ["flaky: the same case passed when it was repeated"] * example.flaky
        lines += example.diagnosis
        lines += _differences(example.difference) if example.difference else []
    if example and example.inputs:
        width = max(map(len, example.inputs))
        lines.append("smallest input found:")
        lines += [f"  {name:{width}}  {text}" for name, text in example.inputs.items()]
    if result.reproduce:
        lines += ["reproduce:", *(f"  {command}" for command in result.reproduce)]
    return [printable(line) for line in lines]
