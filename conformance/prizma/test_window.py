"""Window attention."""

from typing import Any

import numpy as np
from hypothesis import strategies as st

from conformance.common.drawing import generators, lengths, normal, seeds, unit_rows
from conformance.common.gradients import require_operation_gradients
from conformance.common.oracle import Expected, require_oracle, require_results
from conformance.common.purity import require_independent_calls, require_inputs_unchanged
from conformance.harness.check import Case, check
from conformance.harness.trial import Trial
from conformance.prizma.limits import LARGE_SCORES, PART_GRADIENT, WINDOW
from spec.prizma.equations import window_attention
from spec.prizma.operations import WINDOW_ATTENTION

_VIEW = "several heads and tokens, so that a view differs from an array"
_WINDOWS = (1, 2, 3, 5, 8, 16, 17, 64, 100)


@st.composite
def window_cases(draw: st.DrawFn, longest: int = 1030, large: bool = False) -> Case:
    window = draw(st.sampled_from(_WINDOWS))
    edges = st.sampled_from([max(1, window - 1), window, window + 1, 2 * window + 1])
    length = draw(st.one_of(lengths(longest), edges))
    batch, heads = draw(st.sampled_from(((1, 1), (2, 3), (3, 1), (1, 2))))
    shape = (batch, heads, length, draw(st.sampled_from((2, 5, 8, 16, 34, 64))))
    scores = "near ±100" if large else draw(st.sampled_from(("of unit keys", "normal", "normal")))
    size, rng = draw(st.sampled_from((1.0, 1e-4, 1e5))), draw(generators)

    def fill() -> dict[str, Any]:
        q, k = normal(rng, shape), normal(rng, shape)
        if scores == "of unit keys":
            q, k = unit_rows(q), unit_rows(k)
        elif large:  # e^100 is past float32, and a hidden key may outscore all those in reach
            k[..., 0] = np.where(np.arange(length) // (window + 1) % 2, -8, 8)
            q[..., 0] = rng.choice((-12.5, 12.5), shape[:3]) * shape[3] ** 0.5
        return {"q": q, "k": k, "v": normal(rng, shape, size), "window": window}

    return {"scores": scores, "inputs": fill(), "others": fill(), "seed": draw(seeds)}


@check("prizma.window.output", window_cases(), examples=54, bfloat16=True)
def test_output(trial: Trial, inputs: dict[str, Any]) -> None:
    require_oracle(trial, WINDOW_ATTENTION, window_attention, list(inputs.values()), WINDOW)


@check(
    "prizma.window.large-scores", window_cases(longest=129, large=True), examples=18, bfloat16=True
)
def test_large_scores(trial: Trial, inputs: dict[str, Any]) -> None:
    require_oracle(trial, WINDOW_ATTENTION, window_attention, list(inputs.values()), LARGE_SCORES)


@check("prizma.window.views", window_cases(longest=65), examples=8, needs=[_VIEW], bfloat16=True)
def test_views(trial: Trial, inputs: dict[str, Any]) -> None:
    out = trial.call_on_views(WINDOW_ATTENTION, *inputs.values())
    require_results(
        trial, WINDOW_ATTENTION, out, Expected(window_attention, *inputs.values()), WINDOW
    )
    trial.saw(_VIEW, min(*inputs["q"].shape[1:3], inputs["window"]) > 1)


@check("prizma.window.gradients", window_cases(longest=129), examples=18)
def test_gradients(trial: Trial, inputs: dict[str, Any], seed: int) -> None:
    require_operation_gradients(
        trial,
        WINDOW_ATTENTION,
        window_attention,
        list(inputs.values()),
        PART_GRADIENT,
        seed,
        results_limit=WINDOW,
    )


@st.composite
def reach_cases(draw: st.DrawFn) -> Case:
    window = draw(st.sampled_from(_WINDOWS))
    shape = (1, 2, window + draw(lengths(300)), 16)
    rng = draw(generators)
    q, k = (unit_rows(normal(rng, shape)) for _ in range(2))
    # Channel c of v is 1 at one token and 0 elsewhere, so the output shows who sees that token.
    sources = np.sort(rng.integers(0, shape[2], shape[3]))
    sources[0] = 0
    return {"q": q, "k": k, "window": window, "sources": sources}


@check("prizma.window.reach", reach_cases(), examples=18, bfloat16=True)
def test_reach(trial: Trial, q: Any, k: Any, window: int, sources: Any) -> None:
    age = np.broadcast_to(np.arange(q.shape[2])[:, None] - sources, q.shape)
    weights = trial.call(WINDOW_ATTENTION, q, k, (age == 0).astype(np.float32), window)
    # Unit keys weigh nearly alike, so a token in reach has far more than this weight.
    seen = ~(np.abs(weights) < 1e-3 / window)
    for row, head, token, channel in np.argwhere(seen != ((age >= 0) & (age < window)))[:1]:
        verb = "sees" if seen[row, head, token, channel] else "does not see"
        trial.require(False, f"with window={window}, token {token} {verb} token {sources[channel]}")
    trial.require(np.isfinite(weights).all(), "out holds a NaN or an infinity")


@check("prizma.window.inputs-unchanged", window_cases(longest=129), examples=12, bfloat16=True)
def test_inputs_unchanged(trial: Trial, inputs: dict[str, Any]) -> None:
    trial.call(WINDOW_ATTENTION, *inputs.values())
    require_inputs_unchanged(trial)


@check("prizma.window.independent-calls", window_cases(longest=33), examples=6, bfloat16=True)
def test_independent_calls(trial: Trial, inputs: dict[str, Any], others: dict[str, Any]) -> None:
    first, second = list(inputs.values()), list(others.values())
    require_independent_calls(trial, WINDOW_ATTENTION, window_attention, first, second, WINDOW)
