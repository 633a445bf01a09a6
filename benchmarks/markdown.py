"""A report as Markdown tables."""

from collections.abc import Sequence

from tabulate import tabulate

from benchmarks.case import FLOOR, REFERENCE, SUBJECT
from benchmarks.results import CaseResult, Claim, Report, Spread, Timing


def _figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _with_range(spread: Spread, scale: float = 1.0, unit: str = "") -> str:
    median, least, most = (_figure(scale * x) for x in (spread.median, spread.least, spread.most))
    return f"{median}{unit} ({least} to {most})"


def _summary(case: CaseResult) -> dict[str, str]:
    timings = {each.name: each for each in case.timings}
    peer = timings[case.peer or REFERENCE]
    return {
        "Case": case.title,
        "`compiled`, ms": _figure(1e3 * timings[SUBJECT].seconds.median),
        "Floor, ms": _figure(1e3 * timings[FLOOR].seconds.median),
        "Peer": peer.name,
        "Peer, ms": _figure(1e3 * peer.seconds.median),
        "Speed-up": _with_range(peer.ratio, unit="×"),
        "Target": f"{case.target:g}×" if case.peer else "",
        "Verdict": case.verdict,
    }


def _claim(claim: Claim) -> dict[str, str]:
    return {
        "Name": f"`{claim.name}`",
        "Quantity": claim.title,
        "Measured": _figure(claim.measured) + claim.unit,
        "Limit": f"{claim.limit:g}{claim.unit}",
        "Verdict": claim.verdict,
        "Detail": claim.detail,
    }


def _detail(case: CaseResult, timing: Timing) -> dict[str, str]:
    return {
        "Name": f"`{case.name}`",
        "Contender": timing.name,
        "Best setting": timing.setting,
        "Threads": str(timing.threads),
        "ms": _with_range(timing.seconds, 1e3),
        "Over `compiled`": _figure(timing.ratio.median) + "×",
        "Peak MiB": "" if timing.peak_bytes is None else f"{timing.peak_bytes / 2**20:,.1f}",
        "Error": "" if timing.error is None else f"{timing.error:.0e}",
    }


def _section(heading: str, rows: Sequence[dict[str, str]]) -> list[str]:
    table = tabulate(rows, headers="keys", tablefmt="github", disable_numparse=True)
    return [f"### {heading}", table] if rows else []


def render(report: Report) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in report.versions.items())
    details = [_detail(case, timing) for case in report.cases for timing in case.timings]
    blocks = []
    if report.smoke:
        blocks.append("**A smoke run: its sizes are too small to say anything about speed.**")
    blocks.append(
        f"{report.hardware}; {versions}; float32 where a case names no dtype. "
        f"Medians of {report.rounds} rounds, with the range in brackets. Decoding is per token."
    )
    if report.absent:
        blocks.append(f"**Absent peers: {', '.join(report.absent)}.**")
    blocks += [
        *_section("Speed", [_summary(case) for case in report.cases]),
        *(f"**{problem}**" for case in report.cases for problem in case.disagreements),
        *_section("Limits", [_claim(claim) for claim in report.claims]),
        *_section("Every contender", details),
    ]
    return "\n\n".join(blocks) + "\n"
