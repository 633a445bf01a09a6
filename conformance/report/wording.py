"""The phrases that every renderer shares."""

from conformance.report.model import Margin, Range, Report, Result, Tally

STATUS = {
    "pass": "pass",
    "fail": "FAIL",
    "error": "ERROR",
    "not_offered": "not offered",
    "known_failure": "known failure",
}


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would obey and XML cannot hold."""
    return "".join(
        each if each.isprintable() or each in "\n\t" else each.encode("unicode_escape").decode()
        for each in text
    )


def counts(tally: Tally) -> str:
    """Passes are out of all clauses, offered or not, so that declining cannot raise the score."""
    others = {
        "failed": tally.failed,
        "in error": tally.errors,
        "known to fail": tally.known_failures,
        "not offered": tally.not_offered,
    }
    parts = [f"{count} {what}" for what, count in others.items() if count]
    declined = f" ({tally.declined_cases} cases declined)" if tally.declined_cases else ""
    return ", ".join([f"{tally.passed} of {tally.total} pass", *parts]) + declined


def verdict_rows(report: Report) -> list[tuple[str, ...]]:
    """Per spec: its name, the verdict against the document, and that against the full reading."""
    specs = report.offered_specs or report.specs
    tallies = {spec: (report.tally(spec, "document"), report.tally(spec)) for spec in specs}
    return [(spec, *(f"{t.verdict}: {counts(t)}" for t in tallies[spec])) for spec in specs]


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
    return f"seed {run.seed}, {run.profile} profile, {run.dtype} on {run.device}{level}{weights}"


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


def _values(graded: list[int], declared: Range | tuple[object, ...] | None) -> str:
    if isinstance(declared, tuple):
        return ", ".join(map(str, graded or declared)) + " only"
    text = ", ".join(map(str, graded)) if len(graded) <= 3 else f"{graded[0]} to {graded[-1]}"
    return text + (f" in steps of {declared.step}" if declared and declared.step > 1 else "")


def versions(named: dict[str, str]) -> str:
    return ", ".join(f"{name} {version}" for name, version in named.items())


def lead(report: Report) -> str:
    """Where to start, when there is more than one failure."""
    failures = report.failures
    if len(failures) < 2 or not report.complete:
        return ""
    first = failures[0]
    if first.depth > failures[-1].depth:
        return f"Start with {first.clause}: {first.operations[0]} is the smallest part that fails."
    return f"Start with {first.clause}."


def failure_lines(result: Result) -> list[str]:
    """What went wrong, on which input, where, and how to see it again."""
    lines = [result.message]
    example = result.counterexample
    if example and (difference := example.difference):
        place = "" if difference.where == "[]" else f" at {difference.where}"
        share = f" (wrong values: {difference.wrong_values} of {difference.total_values})"
        lines.append(
            f"first difference{place}: expected {difference.expected}, got {difference.actual}"
            + share * bool(place)
        )
    if example and example.inputs:
        width = max(map(len, example.inputs))
        lines.append("smallest input found:")
        lines += [f"  {name:{width}}  {text}" for name, text in example.inputs.items()]
    if result.reproduce:
        lines += ["reproduce:", *(f"  {command}" for command in result.reproduce)]
    return [printable(line) for line in lines]
