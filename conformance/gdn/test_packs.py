"""What only a pack has: empty sequences, boundaries, and sequences that go on in a later pack."""

import numpy as np

from seqconform import Inputs, Trial, check
from seqconform.conformance.gdn.ladders import EVERY_LENGTH, ladder
from seqconform.conformance.gdn.part_cases import LOUD, MILD, PER_TOKEN, packed_cases
from seqconform.conformance.gdn.parts import PACKED
from seqconform.conformance.gdn.pool_cases import PLACES
from seqconform.conformance.gdn.served_checks import EMPTY

READS, MEMORY = "T G V", "N G K V"
_SEVERAL = (2, 3, 4, 5, 9)
_WITH_EMPTY = packed_cases(**MILD, rows=_SEVERAL, empty=PLACES, states=("given",))
_EVERY_PLACE = [
    *({"empty": at, "rows": 6, "lengths": "single tokens"} for at in PLACES),
    *({"empty": at, "rows": 6, "lengths": "at edges", "T": 300} for at in PLACES),
    {"empty": "anywhere", "rows": 257, "T": 300, "H": 1},
]


@check(
    "gdn.packed-scan.empty",
    _WITH_EMPTY,
    examples=12,
    needs=[EMPTY],
    always=ladder("N", _EVERY_PLACE).over(_WITH_EMPTY),
)
def test_empty(trial: Trial, inputs: Inputs) -> None:
    PACKED.require_equation(trial, inputs)
    trial.saw(EMPTY, 0 in np.diff(inputs["offsets"]))


@check("gdn.packed-scan.empty-gradients", _WITH_EMPTY, examples=12, needs=[EMPTY])
def test_empty_gradients(trial: Trial, inputs: Inputs, seed: int) -> None:
    PACKED.require_gradients(trial, inputs, seed)
    trial.saw(EMPTY, 0 in np.diff(inputs["offsets"]))


_TWICE = packed_cases(**MILD, rows=_SEVERAL, twice=True)


@check(
    "gdn.packed-scan.boundaries",
    _TWICE,
    examples=20,
    always=ladder("N", [EVERY_LENGTH]).over(_TWICE),
)
def test_boundaries(trial: Trial, inputs: Inputs, others: Inputs) -> None:
    """Every other sequence stays as it is, and those between change and grow. Then they swap."""
    offsets, before, oracle = inputs["offsets"], PACKED.call(trial, inputs), PACKED.oracle(inputs)
    for parity in range(min(2, len(offsets) - 1)):
        rows = np.arange(len(offsets) - 1) % 2 == parity
        tokens, changed = rows.repeat(np.diff(offsets)), {"offsets": offsets}
        for name in (*PER_TOKEN, "state"):
            changed[name] = others[name] * (LOUD if name in ("v", "state") else 1)
            kept = rows if name == "state" else tokens
            changed[name][kept] = inputs[name][kept]
        out, state = PACKED.call(trial, changed)
        what = f"with all but the {('even', 'odd')[parity]} sequences changed, their"
        trial.agree(f"{what} out", out[tokens], before[0][tokens], oracle[0][tokens], READS)
        trial.agree(f"{what} state", state[rows], before[1][rows], oracle[1][rows], MEMORY)


@check("gdn.packed-scan.split", packed_cases(**MILD, shortest=7), examples=20)
def test_split(trial: Trial, inputs: Inputs, seed: int) -> None:
    """As a server does: each call packs the next tokens of some of the sequences, in any order."""
    at_once, last = PACKED.call(trial, inputs)
    rng, starts, stops = np.random.default_rng(seed), inputs["offsets"][:-1], inputs["offsets"][1:]
    out, states, starts = np.zeros_like(at_once), inputs["state"].copy(), starts.copy()
    for share in (rng.random(len(starts)), 0.0, 1.0):  # a prefix, a decoding step, and the rest
        going = rng.permutation(np.flatnonzero(starts < stops))
        if not going.size:
            break
        counts = np.maximum(1, share * (stops - starts)).astype(np.int64)[going]
        tokens = np.concatenate(
            [starts[n] + np.arange(c) for n, c in zip(going, counts, strict=True)]
        )
        pack = {name: inputs[name][tokens] for name in PER_TOKEN}
        offsets = np.concatenate([[0], counts.cumsum()])
        out[tokens], states[going] = PACKED.call(trial, pack, state=states[going], offsets=offsets)
        starts[going] += counts
    oracle = PACKED.oracle(inputs)
    trial.agree("against one call, out", out, at_once, oracle[0], READS)
    trial.agree("against one call, state", states, last, oracle[1], MEMORY)
