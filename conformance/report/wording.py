"""The phrases that every renderer shares."""

from collections.abc import Sequence

from seqconform.conformance.core.results import (
    Difference,
    Margin,
    Observed,
    Outcome,
    Report,
    Result,
    Values,
)

STATUS: dict[Outcome, str] = {
    "pass": "pass",
    "fail": "FAIL",
    "error": "ERROR",
    "inconclusive": "INCONCLUSIVE",
    "echo": "follows",
    "known_failure": "known failure",
    "not shown": "unverified",
    "not_offered": "skipped",
}
OBSERVED: dict[Observed, str] = {
    "right": "it was right",
    "silently wrong": "it took the input in silence and gave wrong numbers",
    "refused": "it refused clearly",
    "crashed": "it crashed",
}
NOTHING_PASSED = "No clause passed, so nothing was shown to be right."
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
    return f"{count} {noun}{'' if count == 1 else 's'}"


def note(result: Result) -> str:
    if result.observed:
        return f"{result.message}. Tried all the same, {OBSERVED[result.observed]}"
    return f"it follows from the failure of {result.echo_of}" if result.echo_of else result.message


def heading(result: Result) -> str:
    return "SILENTLY WRONG" if result.observed == "silently wrong" else STATUS[result.outcome]


def silently_wrong(report: Report) -> list[Result]:
    """These fail nothing, since the implementation declared that it does not support them."""
    return [each for each in report.results if each.observed == "silently wrong"]


def margin(found: Margin | None) -> str:
    """How a result's largest error compares with its limit."""
    if found is None:
        return ""
    if found.used > 1:
        times = "over 1e9" if found.used >= 1e9 else f"{found.used:,.{int(found.used < 10)}f}"
        return f"{times} times the limit"
    return f"{'under 1%' if 0 < found.used < 0.01 else f'{found.used:.0%}'} of the limit"


def settings(report: Report) -> str:
    run = report.run
    words = [f"seed {run.seed}", f"{run.profile} profile", f"{run.dtype} on {run.device}"]
    options = {
        "the document's clauses only": run.level == "document",
        f"weights of {run.checkpoint}": run.checkpoint,
        "strict": run.strict,
    }
    return ", ".join([*words, *(text for text, chosen in options.items() if chosen)])


def problems(report: Report) -> list[str]:
    """What fails the run, apart from its clauses."""
    no_pass = not any(each.scored and each.status == "pass" for each in report.results)
    unexplained = no_pass and report.complete and not report.failures
    return [*report.problems, NOTHING_PASSED] if unexplained else list(report.problems)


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
        ) + _shapes(report, operation)
    return described


def _shapes(report: Report, operation: str) -> str:
    """For code that compiles for each, the combinations of sizes that it was kept to."""
    ran = (
        shape for each in report.results if each.operations == (operation,) for shape in each.shapes
    )
    named = {tuple(shape.values()): ", ".join(shape) for shape in ran}
    if not named:
        return ""
    in_order = sorted(named, key=lambda values: [(len(str(x)), str(x)) for x in values])
    listed = " ".join(f"({', '.join(map(str, values))})" for values in in_order)
    return f". COMPILES_FOR kept ({named[in_order[0]]}) to {counted(len(named), 'shape')}: {listed}"


def _values(graded: list[int], declared: Values | None) -> str:
    if isinstance(declared, str):
        return f"= {declared} only"
    if isinstance(declared, tuple):
        return ", ".join(map(str, graded or declared)) + " only"
    text = ", ".join(map(str, graded)) if len(graded) <= 3 else f"{graded[0]} to {graded[-1]}"
    return text + (f" in steps of {declared.step}" if declared and declared.step > 1 else "")


def versions(named: dict[str, str]) -> str:
    return ", ".join(f"{name} {version}" for name, version in named.items()) or "no versions given"


def likeness(failure: Result) -> str:
    """Failures that end in the same words, as one broken method's do, have the same."""
    numeric = failure.counterexample and failure.counterexample.difference
    shared = failure.declaration if not failure.broke else ""
    return failure.clause if numeric else shared or failure.message


def distinct_failures(report: Report) -> list[list[Result]]:
    """Those of one `likeness` are told once."""
    alike: dict[str, list[Result]] = {}
    for each in report.failures:
        if report.complete or each.counterexample or each.doubt:
            alike.setdefault(likeness(each), []).append(each)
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
    lines = [note(result)] if result.echo_of else []
    lines.append(result.message)
    example = result.counterexample
    if example:
        if example.flaky:
            lines.append("flaky: the same case passed when it was repeated")
        lines += example.diagnosis
        lines += _differences(example.difference) if example.difference else []
    if example and example.inputs:
        width = max(map(len, example.inputs))
        lines.append("smallest input found:")
        lines += [f"  {name:{width}}  {text}" for name, text in example.inputs.items()]
    if example and example.script_file:
        lines.append(f"a script that shows it with the library alone: {example.script_file}")
    if result.status == "error" and not result.cases and "raised AssertionError" in result.message:
        lines.append("if it takes only some sizes, declare them in SUPPORTS")
    if result.declaration:
        lines += ["if that is meant, declare it:", f"  {result.declaration}"]
    if result.reproduce:
        lines += ["reproduce:", *(f"  {command}" for command in result.reproduce)]
    return [printable(line) for line in lines]
