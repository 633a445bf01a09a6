"""For each inconclusive clause, the one line that would declare what the adapter did not do."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from typing import Any

from seqconform.conformance.checks.caller import Use
from seqconform.conformance.core.results import Declared, Implementation, Range, Values
from seqconform.conformance.running.clause import Graded

_FLAGS = {"gradients": "GRADIENTS", "views": "VIEWS"}
_ANY_AXIS = "AXIS"
_MOST_LISTED = 12  # more sizes than this, evenly spaced, are given as a range


def declarations(
    graded: Collection[Graded], offer: Implementation, command: bool
) -> dict[str, str]:
    """By clause. Clauses with one cause share one line. A `command` declares in its load reply."""
    taken = [use for each in graded for use in each.uses if use.taken]
    refused = {
        each.result.clause: [use for use in each.uses if not use.taken]
        for each in graded
        if each.result.outcome == "inconclusive"
    }
    lines: dict[str, str] = {}
    for kind, flag in _FLAGS.items():
        if not any(use.kind == kind for use in taken):
            line = f'"features" without "{kind}"' if command else f"{flag} = False"
            lines |= {c: line for c, uses in refused.items() if {u.kind for u in uses} == {kind}}

    rest = {clause: uses for clause, uses in refused.items() if clause not in lines}
    narrowed = _narrowed(offer.supports, taken, [use for uses in rest.values() for use in uses])
    by_size = [c for c, uses in rest.items() if uses and all(_ruled_out(narrowed, u) for u in uses)]
    unsupported = offer.unsupported | {c: "REASON" for c in rest if c not in by_size}
    for clause in rest:
        name, table = ("supports", narrowed) if clause in by_size else ("unsupported", unsupported)
        text = _literal(table, command)
        lines[clause] = f'"{name}": {text}' if command else f"{name.upper()} = {text}"
    return lines


def _narrowed(declared: Declared, taken: list[Use], refused: list[Use]) -> Declared:
    """`declared`, with as few sizes cut down to their accepted values as explain the refusals."""
    accepted: dict[tuple[str, str], set[Any]] = defaultdict(set)
    for use in taken:
        for name, value in use.sizes:
            accepted[use.operation, name].add(value)

    def never_taken(use: Use) -> list[tuple[str, str]]:
        known = [(name, value) for name, value in use.sizes if (use.operation, name) in accepted]
        return [(use.operation, n) for n, value in known if value not in accepted[use.operation, n]]

    narrowed = {operation: dict(table) for operation, table in declared.items()}
    while suspects := Counter(size for use in refused for size in never_taken(use)):
        operation, name = size = max(sorted(suspects), key=suspects.__getitem__)
        bad = {dict(use.sizes)[name] for use in refused if size in never_taken(use)}
        table = narrowed.setdefault(operation, {})
        table[name] = _values(accepted[size], bad, table.get(name))
        refused = [use for use in refused if size not in never_taken(use)]
    for operation in {use.operation for use in refused} - {use.operation for use in taken}:
        narrowed.setdefault(operation, {})[_ANY_AXIS] = ("SIZES",)  # nothing tells which it takes
    return narrowed


def _values(good: set[Any], bad: set[Any], declared: Values | None) -> Values:
    if any(type(each) is not int for each in good | bad):
        return tuple(sorted(good, key=str))
    low, high = min(good), max(good)
    step = math.gcd(*(each - low for each in good)) or 1
    spanned = range(low, high + 1, step)
    few = len(good) <= _MOST_LISTED and (len(good) == 1 or step > 1)
    if few or isinstance(declared, tuple) or any(each in spanned for each in bad):
        return tuple(sorted(good))
    return Range(start=low, stop=high + 1, step=step)


def _ruled_out(supports: Declared, use: Use) -> bool:
    def allows(values: Values | None, size: Any) -> bool:
        if isinstance(values, Range):
            return size in values.span
        return not isinstance(values, tuple) or size in values

    table = supports.get(use.operation, {})
    return _ANY_AXIS in table or not all(allows(table.get(n), size) for n, size in use.sizes)


def _literal(value: Any, as_json: bool) -> str:
    if isinstance(value, Range) and not as_json:
        step = f", {value.step}" if value.step > 1 else ""
        return f"range({value.start}, {value.stop}{step})"
    if isinstance(value, Mapping | Range):
        entries = (f"{json.dumps(n)}: {_literal(x, as_json)}" for n, x in dict(value).items())
        return f"{{{', '.join(entries)}}}"
    if isinstance(value, tuple):
        return f"[{', '.join(_literal(each, as_json) for each in value)}]"
    return (
        json.dumps(value, ensure_ascii=False) if as_json or isinstance(value, str) else repr(value)
    )
