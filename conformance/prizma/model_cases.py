"""Cases for the model."""

from typing import Any

from hypothesis import strategies as st

from seqconform import factored, lengths, sizes
from seqconform.conformance.checks.check import Always, Case
from seqconform.conformance.common.drawing import generators, other_tokens, seeds
from seqconform.conformance.core.scope import fit, pinned_or
from seqconform.conformance.prizma.configs import (
    HONOURED,
    OPTIONS,
    SETTINGS,
    WIDTHS,
    Options,
    covering,
    parse,
)
from seqconform.conformance.prizma.weights import REGIMES, draw_weights


def _width(heads: int, pairs: int) -> dict[str, int]:
    return {"n_heads": heads, "d_model": 2 * pairs * heads}


def _fitted(options: Options, fixed: Options) -> Options:
    """A switch that a check fixes is what it is about, and a random gate has no oracle."""
    heads = pinned_or("n_heads", options["n_heads"])
    pairs = pinned_or("d_h", options["d_model"] // options["n_heads"]) // 2
    fitted = {
        name: value
        for name, drawn in options.items()
        if (name not in fixed or type(drawn) is int) and (value := fit(name, drawn)) != "random"
    }
    return options | fitted | factored((heads, pairs), _width)


@st.composite
def model_cases(
    draw: st.DrawFn,
    /,
    length: st.SearchStrategy[int] = lengths(65),  # noqa: B008 (strategies are immutable)
    batches: tuple[int, ...] = (1, 2, 3),
    setting: Options | None = None,
    regimes: tuple[str, ...] = REGIMES,
    **fixed: Any,
) -> Case:
    """`options` lists what differs from the defaults. A tuple in `fixed` gives values to draw.

    `setting`, a row of a covering array, replaces the drawn options.
    """
    batch, count = draw(sizes("B", batches)), draw(length)
    options = dict(zip(("d_model", "n_heads"), draw(st.sampled_from(WIDTHS)), strict=True))
    for name, values in (OPTIONS | fixed).items():
        options[name] = draw(st.sampled_from(values)) if isinstance(values, tuple) else values
    for name, value in (setting or {}).items():
        # Zero comes up only in shrinking, which can so drop the options that do not matter.
        options[name] = value if draw(st.integers(0, 2**30)) else SETTINGS[name][0]
    options = _fitted(options, fixed)
    # The table has just enough rows. Without one, max_len limits nothing.
    options["max_len"] = fit("max_len", count if options["learned_pos"] else 16)
    shape = (batch, min(count, options["max_len"]) if options["learned_pos"] else count)
    config, regime = parse(options), pinned_or("regime", draw(st.sampled_from(regimes)))
    rng = draw(generators)
    tokens = rng.integers(0, config.vocab, shape)
    return {
        "options": config.model_dump(exclude_defaults=True),
        "regime": regime,
        "weights": draw_weights(config, rng, regime),
        "tokens": tokens,
        "others": other_tokens(rng, tokens, config.vocab),
        "seed": draw(seeds),
    }


def covered(strength: int, length: st.SearchStrategy[int], **fixed: Any) -> Always:
    """A case for each row of a covering array. Each row wraps its window and ends a chunk."""
    honoured = fixed.keys() >= HONOURED.keys()
    sized = {"window": (2, 3, 5), "chunk": (3, 4), "regimes": ("plain", "long memory"), **fixed}
    return lambda: [
        model_cases(length, (2,), row, **sized) for row in covering(strength, honoured=honoured)
    ]
