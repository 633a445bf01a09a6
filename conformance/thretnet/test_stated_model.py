"""What the document states of the parts, held on the model under any faithful reading.

Weights here switch off, or drown out, all that the document leaves open. What is left is a factor
per position, from a final norm that there may or may not be, so logits are compared by direction.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from hypothesis import strategies as st

from seqconform import Array, Oracle, Trial, also_as, normal
from seqconform.conformance.common.drawing import Rng
from seqconform.conformance.common.language_model import AXES
from seqconform.conformance.common.model_equations import Config
from seqconform.conformance.common.sizes import pinned
from seqconform.conformance.common.weights import replaced, zeroed
from seqconform.conformance.core.errors import Unsupported
from seqconform.conformance.thretnet.fixtures import model_check
from seqconform.conformance.thretnet.model import at_work, observed
from seqconform.conformance.thretnet.model_cases import Batch, model_cases
from seqconform.conformance.thretnet.test_butterflies import require_dct_vectors
from seqconform.conformance.thretnet.weights import model_weights, silenced
from seqconform.spec import departure
from seqconform.spec.tensor import Weights
from seqconform.spec.thretnet.equations import maps
from seqconform.spec.thretnet.geometry import GROUPS, HEADS, KEY_WIDTH, LAYERS, LIFTED, RADIX, WIDTH

_LOUD = 2.0**24  # beside a delta of this size, a fixed basis is below float32's rounding
_STRONG = 2.0**12  # beside a value of this size, so is the head norm's epsilon
_SLOWEST = np.arange(WIDTH) % KEY_WIDTH == KEY_WIDTH - 1  # the channels that any clock turns least
_PARTNERS = np.isin(np.arange(WIDTH) % KEY_WIDTH, (KEY_WIDTH // 2 - 1, KEY_WIDTH - 2))  # of those
_FASTER = 8  # times: a clock that turns those channels this much faster is faithful too


def _plain(config: Config, seed: int, embedding: Array) -> dict[str, Array]:
    """No gain, bias, class vector or vocabulary shock, and a stream far above any epsilon."""
    weights = zeroed(model_weights(config, seed), "*.bias", "class_table*", "vocab_*")
    weights = replaced(weights, np.ones_like, "*norm.weight")
    # With rows that sum to zero, taking off the stream's mean changes no logit.
    table = embedding - embedding.mean(-1, keepdims=True)
    return weights | {"embedding.weight": table, "head.weight": table}


def _filled(weights: Weights, value: Array | float, *patterns: str) -> dict[str, Array]:
    return replaced(weights, lambda old: np.broadcast_to(value, old.shape) * 1.0, *patterns)


def _only_memory(config: Config, seed: int, embedding: Array, rng: Rng) -> dict[str, Array]:
    """Lifts and reductions are their deltas alone, and banks have equal shares."""
    weights = silenced(_plain(config, seed, 4 * _LOUD * embedding), "mlp_out")
    weights = zeroed(weights, "*.memory_*offset", "*.memory_out*", "*.meta_query*")
    weights = _filled(weights, _STRONG, "*.memory_in*scale")
    for layer in range(LAYERS):
        lift, reduction = np.linalg.qr(normal(rng, (2, GROUPS, LIFTED, RADIX)))[0]
        weights = _filled(weights, _LOUD * lift, f"layers.{layer}.*lift")
        weights = _filled(weights, _LOUD * reduction.mT, f"layers.{layer}.reduction")
    return weights


def _require_directions(
    trial: Trial,
    config: Config,
    weights: Weights,
    tokens: Array,
    judged: Array,
    equation: Callable[..., Array] = observed,
) -> None:
    def directions(logits: Array) -> Array:
        return np.where(judged[..., None], logits / logits.std(-1, keepdims=True), 0)

    model, working = trial.model(config, weights), at_work(weights)
    arguments = ({new: weights[name] for name, new in working.items()}, tokens, tokens.shape[1])
    oracle = Oracle(partial(equation, config), *arguments).map(directions)
    for method, found in (("forward", model.forward(tokens)), ("step", model.steps(tokens)[0])):
        what = f"up to a factor per position, a logit of `{method}`"
        trial.close(what, directions(found.astype(float)), oracle, AXES)


@model_check("thretnet.model.mlp", model_cases())
def test_mlp(trial: Trial, config: Config, seed: int, tokens: Array) -> None:
    """The prompt and the EORs are left out: whose phase they have is a reading."""
    rng = np.random.default_rng(seed)
    weights = _plain(config, seed, normal(rng, (config["vocab"], WIDTH), 8))
    eor = tokens == config["eor"]
    judged = (eor.cumsum(1) > 0) & ~eor
    _require_directions(trial, config, silenced(weights, "memory_out"), tokens, judged)


def _with_a_faster_clock(*arguments: object) -> Array:
    with departure.replaced({maps.rotate: lambda ours, x, clock: ours(x, _FASTER * clock)}):
        return observed(*arguments)  # type: ignore[arg-type]


@model_check("thretnet.model.retention", model_cases(), float32_only=True)
def test_retention(trial: Trial, config: Config, seed: int, tokens: Array) -> None:
    """Each score is a product of one positive channel, which the clock all but leaves alone.

    An EOR's embedding is zero, so it writes nothing, whichever region it is in.
    """
    rng = np.random.default_rng(seed)
    embedding = np.where(_SLOWEST, 2, normal(rng, (config["vocab"], WIDTH)))
    embedding[config["eor"]] = 0
    weights = zeroed(_only_memory(config, seed, embedding, rng), "*.key", "*.value", "*.output")
    weights = _filled(weights, np.diag(_SLOWEST) / _STRONG**2, "*.read.*")
    weights = _filled(weights, np.where(_PARTNERS, -1, _STRONG), "*.memory_in*scale")
    weights = _filled(weights, -1.0 * _SLOWEST, "*.memory_out*scale")
    either_clock = also_as(observed, _with_a_faster_clock)
    _require_directions(trial, config, weights, tokens, tokens != config["eor"], either_clock)


@model_check("thretnet.model.butterflies", model_cases(Batch(4 * ("no EOR",))), float32_only=True)
def test_butterflies(trial: Trial, config: Config, seed: int, tokens: Array) -> None:
    """A first token reads its own value, at clock 0. A layer's butterflies are all alike.

    A query is its key before the butterfly, so that no score cancels.
    """
    rng = np.random.default_rng(seed)
    weights = _only_memory(config, seed, normal(rng, (config["vocab"], WIDTH)), rng)
    for layer in (f"layers.{number}" for number in range(LAYERS)):
        alike = (f"{layer}.write.*.key", f"{layer}.write.*.value")
        weights = _filled(weights, weights[f"{layer}.output"], *alike)
    weights = _filled(weights, np.eye(WIDTH) / _STRONG**2, "*.read.*")
    _require_directions(trial, config, weights, tokens[:, :1], np.full((len(tokens), 1), True))


@model_check(
    "thretnet.model.dct",
    pinned(model_cases(depth=st.integers(0, LAYERS - 1)), vocab=70),
    examples=2,
    float32_only=True,
)
def test_dct(trial: Trial, config: Config, seed: int, tokens: Array, depth: int) -> None:
    """One token goes through one layer, and the other tokens' logits spell out its update.

    The layer's memory sees the first channel of each head alone, as one value of size 1. The map
    that is not measured has a delta that routes it, so that a head's update is one vector of four.
    """
    if config["vocab"] < 2 + HEADS * RADIX:
        raise Unsupported(f"thretnet.model with a vocab of {2 + HEADS * RADIX} or more")
    first = np.arange(HEADS) * KEY_WIDTH
    word, *probes = np.delete(np.arange(config["vocab"]), config["eor"])[: 1 + HEADS * RADIX]
    heads, quiet = np.arange(HEADS), WIDTH - 1

    def updates(channels: Array, lift: Array, reduction: Array) -> Array:
        """[8,4]: with each head's input in one of `channels`, the update to its first group."""
        embedding = np.zeros((config["vocab"], WIDTH))
        embedding[word, channels] = embedding[word, first + RADIX] = 64
        embedding[word, first + RADIX] *= -1
        embedding[probes, (first[:, None] + np.arange(RADIX)).ravel()] = 1
        embedding[probes, quiet] = -1
        weights = silenced(_plain(config, seed, embedding), "mlp_out", "memory_out")
        weights = zeroed(weights, "*.memory_*offset", "*.key", "*.value", "*.output")
        seen = np.isin(np.arange(WIDTH), channels)
        weights = _filled(weights, np.where(seen, _STRONG, -1), "*.memory_in*scale")
        weights = _filled(weights, np.eye(WIDTH) / _STRONG**2, "*.read.*")
        gain = _STRONG if reduction.any() else _STRONG * _LOUD  # the update drowns the embedding
        weights = _filled(weights, gain, f"layers.{depth}.memory_out*scale")
        per_group = (np.repeat(each, GROUPS // HEADS, axis=0) for each in (lift, reduction))
        for delta, name in zip(per_group, ("*.lift", "*.reduction"), strict=True):
            weights = _filled(weights, delta, name)
        logits = trial.model(config, weights).forward(np.full((len(tokens), 1), word))
        return logits[0, 0, probes].reshape(HEADS, RADIX).astype(float)

    # Head h takes input h mod 4. Of its six outputs, heads 0 to 3 pass on the first four, and the
    # others the last four.
    picking = _LOUD * np.repeat([np.eye(RADIX, LIFTED, k) for k in (0, 2)], RADIX, axis=0)
    picked = updates(first + heads % RADIX, np.zeros((HEADS, LIFTED, RADIX)), picking)
    lift = np.concatenate([picked[:RADIX], picked[RADIX:, 2:]], axis=1)
    # Head h lifts its input to output h mod 6 alone.
    routing = _LOUD * np.eye(LIFTED)[heads % LIFTED, :, None] * (np.arange(RADIX) == 0)
    reduction = updates(first, routing, np.zeros((HEADS, RADIX, LIFTED)))[:LIFTED].T
    for name, vectors in (("lift", lift), ("reduction", reduction)):
        what = f"in layer {depth}, against the nearest DCT vector, a {name}'s basis"
        require_dct_vectors(trial, what, 2 * vectors / np.linalg.norm(vectors))
