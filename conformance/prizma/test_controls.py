"""The random controls. No one value of theirs is right, so they are judged by their spread."""

from typing import Any

import numpy as np
from hypothesis import strategies as st

from seqconform import Array, Oracle, Trial, check, normal, unit_rows
from seqconform.conformance.checks.check import Case
from seqconform.conformance.common.drawing import generators
from seqconform.conformance.core.scope import fit
from seqconform.conformance.prizma.configs import Options, parse
from seqconform.conformance.prizma.model import build, logits
from seqconform.conformance.prizma.parts import SCANS
from seqconform.conformance.prizma.weights import draw_weights
from seqconform.spec.prizma.operations import SURPRISE_SCAN
from seqconform.spec.tensor import Weights

_SMALL = {"vocab": 19, "d_model": 8, "n_heads": 1, "n_layers": 1, "short_conv": 0}
_DRAWS = 1024
_OVERSHOOT = 1e-3  # how far rounding may put a draw outside its range
# By the Dvoretzky–Kiefer–Wolfowitz bound, a right draw strays this far less than once in 10⁹ runs.
_STRAY = 0.105


def _require_spread(trial: Trial, what: str, found: Array, like: Array) -> None:
    """`found` holds at least _DRAWS values that should lie in [0, 1] and be spread as `like` is."""
    found = np.sort(found.ravel())
    low, high = found[0], found[-1]
    trial.require(
        low >= -_OVERSHOOT and high <= 1 + _OVERSHOOT,
        f"{what} runs from {low:.4g} to {high:.4g}, outside [0, 1]",
    )
    below = np.searchsorted(np.sort(like), found) / len(like)
    stray = np.abs(below - (np.arange(len(found)) + 0.5) / len(found)).max()
    got, wanted = (np.percentile(each, [25, 50, 75]).round(3) for each in (found, like))
    trial.require(stray < _STRAY, f"{what} is wrongly spread: quartiles {got}, not {wanted}")


def _require_unrelated(trial: Trial, what: str, first: Array, second: Array) -> None:
    """Over most of _DRAWS rows, a correlation of a half is more than ten standard errors from 0."""
    correlation = np.corrcoef(first, second)[0, 1]
    trial.require(
        abs(correlation) < 0.5,
        f"{what} is not drawn for each token: neighbours have a correlation of {correlation:.2f}",
    )


def _surprise_draws() -> Array:
    """A fine sample of tanh |N(0,1)|, which is the random surprise gain less 1."""
    return np.tanh(np.abs(np.random.default_rng(0).standard_normal(2**17)))


@st.composite
def repeated_writes(draw: st.DrawFn) -> Case:
    rng = draw(generators)
    key, values = normal(rng, [fit("K", 4)]), normal(rng, (4, 4, 129, fit("V", 8)))
    return {"key": unit_rows(key), "values": values}


def _on_one_key(key: Array, values: Array) -> tuple[Any, ...]:
    beta, erase, alpha = (np.full(values.shape[:3], x, np.float32) for x in (0.4, 0.3, 0.9))
    keys = np.broadcast_to(key, (*values.shape[:3], len(key)))
    empty = np.zeros((*values.shape[:2], values.shape[3], len(key)), np.float32)
    return keys, keys, values, beta, erase, alpha, empty, "random"


@check("prizma.surprise-scan.random-gradients", repeated_writes(), examples=1, float32_only=True)
def test_random_gradients(trial: Trial, key: Array, values: Array) -> None:
    """Whatever the gains, a head's reads are linear in its v. So Σ v · dv is that head's loss."""
    arguments, incoming = _on_one_key(key, values), np.roll(values, 1, axis=2)
    found = trial.gradients(SURPRISE_SCAN, *arguments, cotangents=[incoming, None])
    trial.require("v" in found, "there is no gradient of v")
    loss = np.sum(trial.last_results[0] * incoming, (2, 3), dtype=float)
    reads = Oracle(SCANS[SURPRISE_SCAN].equation, *arguments[:-1], "constant")[0]
    oracle = reads.map(lambda out: np.sum(out * incoming, (2, 3)))
    what = "against the loss of its own forward pass, Σ v · dv"
    trial.agree(what, np.sum(found["v"] * values, (2, 3), dtype=float), loss, oracle, "B H")


@check("prizma.surprise-scan.random", repeated_writes(), examples=2, float32_only=True)
def test_random_scan(trial: Trial, key: Array, values: Array) -> None:
    arguments = _, _, _, beta, erase, alpha, _, _ = _on_one_key(key, values)
    out, state = trial.call(SURPRISE_SCAN, *arguments)
    again, _ = trial.call(SURPRISE_SCAN, *arguments)
    trial.require((again != out).any(), "two calls get the same gains")

    # With one key, each read is the whole memory, so two reads give away the gain between them.
    memory = np.concatenate([out, (state @ key)[:, :, None]], axis=2).astype(float)
    decayed = alpha[..., None] * memory[:, :, :-1]
    write = beta[..., None] * values - erase[..., None] * decayed
    gain = np.sum((memory[:, :, 1:] - decayed) * write, axis=-1) / np.sum(write**2, axis=-1)
    scaled = decayed + gain[..., None] * write
    oracle = Oracle(SCANS[SURPRISE_SCAN].equation, *arguments[:-1], "constant")[0]
    what = "against a write of any gain, the memory"
    trial.agree(what, memory[:, :, 1:], scaled, oracle, "B H T V")
    _require_spread(trial, "the gain less 1", gain - 1, _surprise_draws())
    for axis, name in enumerate(("rows", "heads", "tokens")):
        alike = np.mean(np.abs(np.diff(gain, axis=axis)) < 1e-4)
        trial.require(alike < 0.1, f"neighbouring {name} get the same gain")


@st.composite
def one_write(draw: st.DrawFn, /, **options: Any) -> Case:
    """A model in which token 1 reads what token 0 wrote, and the MLP is silent.

    Before the final norm, the stream at token 1 is then a straight line in the write's strength.
    """
    options |= _SMALL | {"beta_cap": draw(st.sampled_from((0.99, 0.4)))}
    weights = draw_weights(parse(options), draw(generators))
    query, key, _ = weights["blocks.0.W_qkv.weight"].reshape(3, -1)
    query[:] = key
    weights["blocks.0.mlp.wo.weight"][:] = 0
    weights["blocks.0.beta_logit"][:] = 40  # a uniform gate is then beta_cap itself
    return {"options": options, "weights": weights}


def _require_strengths(
    trial: Trial,
    options: Options,
    weights: Weights,
    least: float,
    what: str,
    like: Array,
    *methods: str,
) -> None:
    """The write's strength is beta_cap · (least + x), where x is spread on [0, 1] as `like` is."""
    tokens = np.zeros((_DRAWS, 3), np.int64)

    def second_logits(x: float) -> Oracle:
        fixed = {"precision_gate": "uniform", "surprise_gate": False}
        strength = {"beta_cap": options["beta_cap"] * (least + x)}
        return logits(options | fixed | strength, weights, tokens[:1])[0, 1]

    # The final norm only rescales, so all results lie in the plane of the two ends. The middle
    # tells how each end was rescaled.
    ends, middle = np.stack([second_logits(x).exact for x in (0, 1)]), second_logits(0.5)
    ends *= (middle.exact @ np.linalg.pinv(ends))[:, None]
    model = build(trial, options, weights)
    for method in methods:
        found = model.forward(tokens) if method == "forward" else model.steps(tokens)[0]
        shares = found[:, 1:] @ np.linalg.pinv(ends)
        fitted = shares[:, 0] @ ends
        trial.agree(f"against any gate, a logit of `{method}`", found[:, 1], fitted, middle, "B V")
        along = shares[..., 1] / shares.sum(axis=-1)
        _require_spread(trial, f"in `{method}`, {what}", along[:, 0], like)
        # The second write closes its own share of the gap that the first one left.
        first, both = (options["beta_cap"] * (least + along)).T
        gap = np.abs(1 - first) > 0.05
        second = (both - first)[gap] / (1 - first[gap])
        _require_unrelated(trial, f"in `{method}`, {what}", first[gap], second)


@check(
    "prizma.model.random-gate", one_write(precision_gate="random"), examples=2, float32_only=True
)
def test_random_gate(trial: Trial, options: Options, weights: Weights) -> None:
    uniform = (np.arange(2**14) + 0.5) / 2**14
    _require_strengths(trial, options, weights, 0, "β / beta_cap", uniform, "forward", "step")


_SURPRISED = one_write(precision_gate="uniform", surprise_gate=True, surprise_mode="random")


@check("prizma.model.random-surprise", _SURPRISED, examples=2, float32_only=True)
def test_random_surprise(trial: Trial, options: Options, weights: Weights) -> None:
    _require_strengths(trial, options, weights, 1, "the gain less 1", _surprise_draws(), "forward")


@check("prizma.model.step-random-surprise", _SURPRISED, examples=2, float32_only=True)
def test_step_random_surprise(trial: Trial, options: Options, weights: Weights) -> None:
    _require_strengths(trial, options, weights, 1, "the gain less 1", _surprise_draws(), "step")
