"""Cases for the whole model."""

from collections.abc import Sequence
from typing import Any

from hypothesis import strategies as st

from conformance.common.drawing import generators, lengths, other_tokens, seeds
from conformance.harness.check import Case
from conformance.prizma.configs import OPTIONS, SETTINGS, WIDTHS, Options, parse
from conformance.prizma.weights import REGIMES, draw_weights


@st.composite
def model_cases(
    draw: st.DrawFn,
    /,
    length: st.SearchStrategy[int] = lengths(65),  # noqa: B008 (strategies are immutable)
    batches: tuple[int, ...] = (1, 2, 3),
    among: Sequence[Options] = (),
    regimes: tuple[str, ...] = REGIMES,
    **fixed: Any,
) -> Case:
    """`options` lists what differs from the defaults. A tuple in `fixed` gives values to draw.

    With `among`, one of those sets of options replaces the drawn ones.
    """
    shape = (draw(st.sampled_from(batches)), draw(length))
    options = dict(zip(("d_model", "n_heads"), draw(st.sampled_from(WIDTHS)), strict=True))
    for name, values in (OPTIONS | fixed).items():
        options[name] = draw(st.sampled_from(values)) if isinstance(values, tuple) else values
    if among:
        for name, value in draw(st.sampled_from(among)).items():
            # Zero comes up only in shrinking, which can so drop the options that do not matter.
            options[name] = value if draw(st.integers(0, 2**30)) else SETTINGS[name][0]
    # The table has just enough rows. Without one, max_len limits nothing.
    options |= {"max_len": shape[1] if options["learned_pos"] else 16}
    config, regime, rng = parse(options), draw(st.sampled_from(regimes)), draw(generators)
    tokens = rng.integers(0, config.vocab, shape)
    return {
        "options": config.model_dump(exclude_defaults=True),
        "regime": regime,
        "weights": draw_weights(config, rng, regime),
        "tokens": tokens,
        "others": other_tokens(rng, tokens, config.vocab),
        "seed": draw(seeds),
    }
