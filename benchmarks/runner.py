"""Runs one case: tunes each contender, checks that they agree, and times them in turns."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from benchmarks.case import FLOOR, REFERENCE, SUBJECT, Case, Outputs, Target
from benchmarks.results import CaseResult, Claim, Spread, Timing, Verdict
from benchmarks.timing import Stopwatch


def relative_error(actual: Tensor | None, expected: Tensor) -> float:
    """The largest error over the RMS of `expected`. Infinite if it is absent, misshapen or NaN."""
    if actual is None or actual.shape != expected.shape:
        return math.inf
    actual, expected = actual.detach().double(), expected.detach().double()
    gap = (actual - expected).abs().max()
    return 0.0 if gap == 0 else float((gap / expected.square().mean().sqrt()).nan_to_num(math.inf))


def worst_output(actual: Outputs, expected: Outputs) -> tuple[float, str]:
    return max((relative_error(actual.get(name), expected[name]), name) for name in expected)


def run_case(name: str, case: Case, watch: Stopwatch) -> CaseResult:
    contenders = {each.name: each for each in case.contenders}
    with torch.inference_mode(not case.trains):
        entries = {who: watch.tune(each) for who, each in contenders.items()}

        def outputs(who: str) -> Outputs:
            return contenders[who].outputs(watch.call(entries[who])[1])

        expected = {key: value.clone() for key, value in outputs(REFERENCE).items()}
        errors = {who: worst_output(outputs(who), expected) for who in contenders}
        entries[FLOOR] = watch.tune(case.floor)
        samples = watch.interleave(entries)
        # Last, because it hands freed pages back to the system.
        peaks = {who: watch.peak_bytes(entries[who]) for who in contenders}

    timings = {
        who: Timing(
            name=who,
            setting=entry.setting,
            threads=entry.threads,
            seconds=Spread.of([seconds / case.steps for seconds in samples[who]]),
            ratio=Spread.of_ratios(samples[who], samples[SUBJECT]),
            peak_bytes=peaks.get(who),
            error=errors[who][0] if who in errors and who != REFERENCE else None,
        )
        for who, entry in entries.items()
    }
    limit = case.largest_error
    disagreements = tuple(
        f"{name}: {who}'s {output} is off by {error:.3g} of its RMS; the limit is {limit:g}"
        for who, (error, output) in errors.items()
        if error > limit
    )
    peer, verdict = _judge(case.target, timings)
    return CaseResult(
        name=name,
        title=case.title,
        timings=tuple(timings.values()),
        target=case.target.speedup if case.target else None,
        peer=peer,
        verdict="outputs disagree" if disagreements else verdict,
        disagreements=disagreements,
    )


def against_floor(case: CaseResult, limit: float) -> Claim:
    (floor,) = (each.ratio for each in case.timings if each.name == FLOOR)
    return Claim(
        name=case.name,
        title="time over its floor",
        measured=1 / floor.median,
        limit=limit,
        unit="×",
        detail=f"{1 / floor.most:.2f} to {1 / floor.least:.2f} by round",
    )


def _judge(target: Target | None, timings: Mapping[str, Timing]) -> tuple[str | None, Verdict]:
    if target is None:
        return None, "no target"
    if not set(target.peers) <= set(timings):
        return None, "peer absent"
    peer = min(target.peers, key=lambda who: timings[who].ratio.median)
    return peer, "met" if timings[peer].ratio.median >= target.speedup else "missed"
