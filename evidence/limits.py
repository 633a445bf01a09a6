"""How much room each limit has: above the honest errors, and below the faults."""

from collections import defaultdict
from collections.abc import Sequence

from conformance.report.markdown import table
from conformance.report.model import Margin
from evidence.mutants import fails
from evidence.records import Record

_HEADERS = ("Limit", "Allowed", "Largest honest error", "Room", "Smallest caught fault", "Room")


def _honest(records: Sequence[Record]) -> dict[str, tuple[Margin, str]]:
    worst: dict[str, tuple[Margin, str]] = {}
    for record in records:
        for margin in (margin for result in record.results for margin in result.margins):
            key = margin.limit if record.dtype == "float32" else f"{margin.limit} ({record.dtype})"
            if key not in worst or margin.error > worst[key][0].error:
                worst[key] = (margin, record.name)
    return worst


def _faults(records: Sequence[Record]) -> dict[str, tuple[float, str]]:
    """A fault's size against a limit is the largest error with which it broke that limit."""
    sizes: dict[str, dict[str, float]] = defaultdict(dict)
    for record in records:
        for margin in (each for result in filter(fails, record.results) for each in result.margins):
            key = margin.limit if record.dtype == "float32" else f"{margin.limit} ({record.dtype})"
            if margin.used > 1:
                sizes[key][record.name] = max(sizes[key].get(record.name, 0), margin.error)
    return {key: min((size, name) for name, size in each.items()) for key, each in sizes.items()}


def rooms(right: Sequence[Record], wrong: Sequence[Record]) -> str:
    faults, rows = _faults(wrong), []
    for key, (margin, _) in sorted(_honest(right).items()):
        unit = " eps" if margin.unit == "eps" else ""
        above = f"{1 / margin.used:,.1f}×" if margin.error else "exact"
        row = [key, f"{margin.allowed:,g}{unit}", f"{margin.error:,.3g}", above, "none", ""]
        if key in faults:
            size, name = faults[key]
            row[4:] = [f"{size:,.3g} (`{name}`)", f"{size / margin.allowed:,.3g}×"]
        rows.append(row)
    return table(_HEADERS, rows)
