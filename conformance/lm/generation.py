"""Reads what a library's own generation returned. It is judged on the tokens that it chose."""

import itertools
from collections.abc import Iterator

import numpy as np

from seqconform.conformance.common.server import Origin, Sent
from seqconform.conformance.core.errors import Misfit, Violation
from seqconform.conformance.lm.answers import Answer, unmasked
from seqconform.conformance.lm.rows import Rows
from seqconform.conformance.numerics import precision
from seqconform.spec.tensor import Array


def answers(rows: Rows, call: Sent, place: int, tokens: Array, scores: Array) -> Iterator[Answer]:
    """`place` is that of `call` in the server's log."""
    prompts, new_tokens, *options = call.arguments
    beams = options[0] if call.method == "generate_beams" else 1
    if tokens.shape != (wanted := (len(prompts) * beams, new_tokens)):
        raise Misfit(f"{call.method}: tokens has shape {list(tokens.shape)}, not {list(wanted)}")
    conversation: list[int] = []
    for row, chosen in enumerate(tokens.tolist()):
        if call.method == "generate_continuous":
            chosen = chosen[: max(0, new_tokens - row % 3)]
        if chosen in tokens[row - row % beams : row].tolist():
            raise Violation(f"{call.method} returned the beam {chosen} twice")
        _require_best(call.method, chosen, scores[row], beams)
        context = [*conversation, *prompts[row // beams]]
        # `forward` need not take an id with a meaning of its own, so the row ends at the first.
        count = min(len(chosen), 1 + len(list(itertools.takewhile(rows.takes, chosen))))
        if count:
            yield Answer(
                tokens=(*context, *chosen[: count - 1]),
                scores=scores[row, :count],
                origins=[Origin(place, row, column) for column in range(count)],
                first=len(context) - 1,
                chosen=np.array(chosen[:count]),
            )
        if call.method.endswith("turns"):
            if not all(map(rows.takes, chosen)):
                return
            conversation = [*context, *chosen]


def _require_best(method: str, chosen: list[int], scores: Array, among: int) -> None:
    """Each token is among the best of the scores that came with it."""
    if min(chosen, default=0) < 0:
        raise Violation(f"{method} returned the token {min(chosen)}")
    if scores.shape[1] < 2:
        return
    for token, row in zip(chosen, scores, strict=False):
        if token >= len(row):
            raise Violation(f"{method} returned the token {token}, but only {len(row)} scores")
        # It may have chosen by log-probabilities, which round apart from the logits.
        slack = 4 * precision.resolution() * (np.abs(unmasked(row)).max() + np.log(len(row)))
        if (better := int((row > row[token] + slack).sum())) >= among:
            raise Violation(f"{method} chose {token}, though it scored {better} tokens higher")
