"""Window attention."""

from typing import Any

import numpy as np
from hypothesis import strategies as st

from seqconform import Inputs, Trial, check, lengths, normal, sizes, unit_rows
from seqconform.conformance.checks.check import Case
from seqconform.conformance.common.drawing import generators
from seqconform.conformance.common.sizes import fitted_length
from seqconform.conformance.core.scope import fit
from seqconform.conformance.prizma.part_cases import WINDOWS, window_cases
from seqconform.conformance.prizma.parts import WINDOW
from seqconform.spec.prizma.operations import WINDOW_ATTENTION

test_output = check("prizma.window.output", window_cases(), examples=54)(WINDOW.require_equation)


@check("prizma.window.large-scores", window_cases(longest=129, large=True), examples=18)
def test_large_scores(trial: Trial, inputs: Inputs) -> None:
    WINDOW.require_equation(trial, inputs)


@st.composite
def reach_cases(draw: st.DrawFn) -> Case:
    window = draw(sizes("window", WINDOWS))
    shape = (fit("B", 1), fit("H", 2), fitted_length(window + draw(lengths(300))), fit("D", 16))
    rng = draw(generators)
    q, k = (unit_rows(normal(rng, shape)) for _ in range(2))
    # Channel c of v is 1 at one token and 0 elsewhere, so the output shows who sees that token.
    sources = np.sort(rng.integers(0, shape[2], shape[3]))
    sources[0] = 0
    return {"q": q, "k": k, "window": window, "sources": sources}


@check("prizma.window.reach", reach_cases(), examples=18)
def test_reach(trial: Trial, q: Any, k: Any, window: int, sources: Any) -> None:
    age = np.broadcast_to(np.arange(q.shape[2])[:, None] - sources, q.shape)
    weights = trial.call(WINDOW_ATTENTION, q, k, (age == 0).astype(np.float32), window)
    # Unit keys weigh nearly alike, so a token in reach has far more than this weight.
    seen = ~(np.abs(weights) < 1e-3 / window)
    for row, head, token, channel in np.argwhere(seen != ((age >= 0) & (age < window)))[:1]:
        verb = "sees" if seen[row, head, token, channel] else "does not see"
        trial.require(False, f"with window={window}, token {token} {verb} token {sources[channel]}")
    trial.require(np.isfinite(weights).all(), "out holds a NaN or an infinity")
