"""The sizes and loads that every seed reaches: those of production, and just past powers of two."""

from typing import Any

from seqconform import Ladder, Pairs
from seqconform.conformance.checks.check import Cases
from seqconform.conformance.common.gradients import EVERY_LAYOUT
from seqconform.conformance.common.sessions import Load
from seqconform.conformance.common.sizes import LONG, LONGEST, Sizes, each, pinned
from seqconform.conformance.prizma import part_cases
from seqconform.conformance.prizma.configs import HONOURED
from seqconform.conformance.prizma.model_cases import model_cases
from seqconform.spec.prizma.config import PrizmaConfig

_HEAD_SIZES = (48, 64, 80, 96, 128, 160, 192, 256)
_BUSY: Sizes = {"repeated": True, "B": 16, "H": 8, "T": 256}
_SCAN: dict[str, Any] = {"B": 2, "H": 3, "T": 70, "K": 8, "V": 6, "N": 2}
_SCAN |= {"keys": "random", "beta": "inside", "alpha": "slow", "state": "filled"}
_ONE_HEAD: Sizes = {"B": 1, "H": 1}
_LONG_HEAD: Sizes = {**_ONE_HEAD, "T": LONG}
_LASTING: Sizes = {**_LONG_HEAD, "alpha": "barely", "beta": "nearly shut"}
_SQUARES = [{"K": n, "V": n, "B": 1, "H": 2, "T": 130} for n in (64, 96, 128, 192, 256)]
# Over these lengths a decay of a half passes float32's range, at each common chunk size.
_STEEP = each({"alpha": "fastest"}, T=(130, 300, 520))
_SCAN_RESULTS = [
    *each(
        K=(*_HEAD_SIZES, 257, 520), V=(*_HEAD_SIZES, 257, 520), B=(16, 65, 257), H=(16, 32, 65, 129)
    ),
    *_SQUARES,
    *_STEEP,
    {**_ONE_HEAD, "K": 64, "V": 128, "T": 1},
    {**_ONE_HEAD, "K": 128, "V": 256, "T": 300},
    {**_ONE_HEAD, "K": 64, "V": 64, "T": 1030},
    {"B": 33, "H": 130, "T": 2},
    {**_BUSY, "T": 130},
    {**_ONE_HEAD, "T": 2048, "alpha": "none", "keys": "near-parallel"},
    {**_LASTING, "K": 16, "V": 16},
]
_SCAN_GRADIENTS = [
    *each({"B": 1, "H": 2}, K=(96, 520), V=(96, 520)),
    *each({"T": 20}, B=(257,), H=(129,)),
    *({**case, "H": 1, "T": 70} for case in _SQUARES[::2]),
    {**_BUSY, "T": 70},
    *_STEEP[::2],
    {**_LASTING, "T": 2100},
]
_DEEP_SCAN_GRADIENTS = [*each(B=(257,), H=(129,)), *_SQUARES[::2], _STEEP[1], _LASTING]
# A launch grid's axis ends at 65,535. Code that pads each head to a chunk needs gigabytes for this.
_GRID = {"B": 260, "H": 253, "T": 2, "K": 2, "V": 3, "D": 2}
_DEEP_SCAN = [_GRID, {**_ONE_HEAD, "T": LONGEST}, {"B": 1, "H": 4, "K": 128, "V": 128, "T": 4096}]

_WINDOW = {"B": 2, "H": 3, "T": 40, "D": 8, "window": 16, "queries and keys": "normal"}
_WIDE_WINDOWS = [{**_ONE_HEAD, "window": n, "T": 2 * n + 30} for n in (128, 270, 512, 1101)]
# The sum of a wide window's values is past float16's range, though their mean is not.
_LOADED: Sizes = {**_ONE_HEAD, "window": 512, "T": 520, "queries and keys": "unit", "mean": 300.0}
_CONV = {"B": 2, "T": 20, "D": 5, "W": 4}
_FEATURES = {"B": 2, "H": 3, "T": 5, "D": 8, "feat_n2": 7, "feat_rank": 3}


def _each_map(**sizes: Any) -> list[Any]:
    return [{"kind": kind, **case} for case in each(**sizes) for kind in part_cases.KINDS[1:]]


# Each kernel's size cases, and the fewer ones in which its gradients are taken, and any deep ones.
SCAN = Ladder(_SCAN, _SCAN_RESULTS, _DEEP_SCAN), _SCAN_GRADIENTS, _DEEP_SCAN_GRADIENTS
PRODUCT_SCAN = (
    Ladder(_SCAN, [*each(N=(5, 9)), *_SCAN_RESULTS], _DEEP_SCAN),
    [{"N": 9}, *_SCAN_GRADIENTS],
    _DEEP_SCAN_GRADIENTS,
)
_WINDOW_RESULTS = [
    *each(D=(*_HEAD_SIZES, 257, 520), B=(16, 65, 257), H=(16, 32, 65, 129)),
    *(_LOADED, *_WIDE_WINDOWS, _BUSY, {"B": 260, "H": 17, "T": 2}),
    *(_LONG_HEAD, {**_ONE_HEAD, "window": 4201, "T": 4400}),
]


def _past_the_window(sizes: Sizes) -> Sizes:
    """A row must outgrow a window and a chunk, or their size makes no difference."""
    return {
        "T": max(
            sizes["T"], *(sizes[name] * 9 // 8 for name in ("window", "chunk") if name in sizes)
        )
    }


_WINDOW_PAIRS = Pairs(
    sizes=("B", "H", "T", "D", "window"),
    cost=lambda n: n["B"] * n["H"] * n["T"] * (n["D"] + 16) * (n["window"] + 16),
    bound=2**26,
    needs=_past_the_window,
)
WINDOW = (
    Ladder(_WINDOW, _WINDOW_RESULTS, [_GRID, {**_ONE_HEAD, "T": LONGEST}], _WINDOW_PAIRS),
    [
        *each(D=(96, 128, 520), B=(257,), H=(129,)),
        *_WIDE_WINDOWS[::3],
        {**_BUSY, "T": 70},
        _LONG_HEAD,
    ],
)
_CONV_RESULTS = [
    *each(D=(768, 1101, 2048, 4201, 8300), W=(8, 9, 17, 33), B=(16, 65, 257)),
    *({"repeated": True, "B": 16, "T": 256, "D": 256}, {"T": 2048}, {"T": LONG}),
]
CONV = (
    Ladder(_CONV, _CONV_RESULTS, each(T=(LONGEST, 2 * LONGEST))),
    [*each(D=(1024, 8300), W=(33,), B=(257,), T=(LONG,)), {**_BUSY, "D": 64}],
)
_FEATURE_RESULTS = [
    *_each_map(D=(64, 96, 128, 256, 258, 520), feat_n2=(257, 1101, 4201)),
    *_each_map(feat_rank=(17, 33, 65), B=(257,), H=(129,), T=(LONG,)),
    {**_BUSY, "kind": "quad2"},
]
_FEATURE_PAIRS = Pairs(
    cost=lambda n: n["B"] * n["H"] * n["T"] * (n["D"] + n["feat_n2"] + n["feat_rank"] ** 2),
    bound=2**20,
)
FEATURES = (
    Ladder(_FEATURES, _FEATURE_RESULTS, _each_map(T=(LONGEST,)), _FEATURE_PAIRS),
    _each_map(D=(128, 520), feat_n2=(4201,), feat_rank=(65,), B=(257,), H=(129,), T=(LONG,)),
)

_SMALL = PrizmaConfig().model_dump(exclude={"d_model", "max_len"}) | {"B": 2, "T": 20, "d_h": 8}
_SMALL |= {"vocab": 19, "n_layers": 1, "d_ff": 20, "window": 4, "chunk": 5, "feat_n2": 11}
_SWITCHES = ("rope", "gated", "learned_pos", "out_gate", "state_norm", "decoupled_gate")
# Between them these run each kind of code that an option selects.
_KINDS: tuple[dict[str, Any], ...] = (
    {"regime": "plain"},
    {
        "regime": "long memory",
        **dict.fromkeys(_SWITCHES, True),
        "feat_map": "quad2",
        "banded_window": True,
    },
    {"regime": "plain", "rope": True, "gated": True, "n_delta": 2, "banded_window": True},
    {
        "regime": "long memory",
        "surprise_gate": True,
        "feat_map": "quad2_lowrank",
        "banded_window": True,
    },
)
_MODELS = [pinned(model_cases(**HONOURED), **_SMALL | kind) for kind in _KINDS]
_CONTROLS: dict[str, Any] = {
    "write_mode": "additive",
    "feat_map": "rand_linear",
    "precision_gate": "uniform",
}
_CONTROLS |= {"route_readout": False, "gated": True, "regime": "long memory"}
_ABLATED = pinned(model_cases(), **_SMALL | _CONTROLS)
_LONG_ROW = {"B": 1, "n_heads": 1, "chunk": 64}


_EACH_KIND = Ladder(
    {},
    [
        *each(d_h=(*_HEAD_SIZES, 258), n_heads=(12, 16, 32, 65), B=(9, 16, 65, 257)),
        *each(d_ff=(2048, 4201, 14_336, 32_800), short_conv=(8, 9, 17, 33)),
        *({"window": n, "T": 2 * n + 30} for n in (64, 128, 270)),
        *({"chunk": n, "T": 2 * n + 30} for n in (32, 128, 257)),
        *({"d_h": n, "T": 300, "chunk": 64} for n in (64, 128)),
        *each({"d_h": 64}, n_heads=(12, 17)),
        {**_LONG_ROW, "T": LONG, "window": 16},
    ],
    [
        {"n_layers": 33},
        {**_LONG_ROW, "T": 2048},
        {**_LONG_ROW, "T": LONGEST, "banded_window": True},
    ],
)
_ONE_KIND = Ladder(
    {},
    [
        # Heads of width 4 turn by 1 and 0.01 a token, so float32 angles are still exact this late.
        {**_LONG_ROW, "T": 2100, "d_h": 4, "regime": "plain", "n_layers": 2},
        {**_LONG_ROW, "T": LONG, "n_layers": 2, "resent": True, "route": "extend"},
        *each(n_delta=(4, 5, 9), feat_n2=(224, 257, 1101), max_len=(1024, LONGEST), n_layers=(65,)),
        *each({"feat_map": "quad2_lowrank"}, feat_rank=(17, 33, 65)),
        *each({"feat_map": "rand_linear"}, feat_n2=(257,), d_h=(128,)),
        *each({"B": 1}, vocab=(32_000, 50_257, 151_936, 262_200)),
        *({**_LONG_ROW, "window": n, "T": n + 300, "rope": False} for n in (1101, 4201)),
        {"repeated": True, "B": 130, "T": 512, "d_h": 4, "n_heads": 1, "chunk": 16, "n_layers": 2},
        *each({"B": 1, "d_h": 128}, n_heads=(16, 33)),
    ],
    [
        PrizmaConfig().model_dump(exclude={"d_model"}) | {"d_h": 32, "T": 1024},
        {"B": 1, "d_h": 64, "n_heads": 12, "n_layers": 12, "d_ff": 2048, "vocab": 50_257, "T": 300},
    ],
)
_LARGEST = [
    *each(d_h=(128, 258), n_heads=(65,), B=(257,), d_ff=(32_800,), n_layers=(33,)),
    *each({"B": 1}, vocab=(151_936,), short_conv=(33,), feat_n2=(1101,), feat_rank=(33,)),
    {"d_h": 64, "n_heads": 17, "B": 1},
    {**_LONG_ROW, "window": 270, "T": 400},
    {**_LONG_ROW, "chunk": 257, "T": 1100},
]
_GRADIENTS = Ladder(
    {}, [EVERY_LAYOUT, *_LARGEST, {"repeated": True, "B": 33, "T": 130, "n_heads": 1}]
)
_LONG_GRADIENTS = Ladder(
    {}, [{"n_delta": 9}, {**_LONG_ROW, "T": LONG}], [{**_LONG_ROW, "T": LONGEST}]
)
_STEEP_MODELS = Ladder(
    {"regime": "short memory", "gated": True, "B": 1, "T": 300}, each(chunk=(64, 128, 256, 512))
)


def _work(n: Sizes) -> float:
    """Of the equations, in multiplications. A turn of their loop costs as much as a million."""
    width, tokens = n["n_heads"] * n["d_h"], n["B"] * n["T"]
    weights = width * (n["n_layers"] * (8 * width + 3 * n["d_ff"]) + n["vocab"])
    mixing = width * (
        n["d_h"] + n["feat_n2"] * n["n_delta"] + n["window"] + n["short_conv"] + n["chunk"]
    )
    values = n["n_layers"] * (mixing + 10 * n["d_ff"]) + 10 * n["vocab"]
    return float(1e6 * n["n_layers"] * n["T"] + (tokens + 300) * weights + 50 * tokens * values)


PAIRED = Ladder(
    {
        name: _SMALL[name]
        for name in (
            "B",
            "T",
            "d_h",
            "n_heads",
            "n_layers",
            "d_ff",
            "vocab",
            "window",
            "chunk",
            "feat_n2",
            "short_conv",
            "n_delta",
        )
    },
    [*_EACH_KIND.rungs, *_EACH_KIND.deep[:2], *_ONE_KIND.rungs],
    pairs=Pairs(
        sizes=("B", "T", "d_h", "n_heads", "n_layers", "d_ff", "vocab", "window", "chunk"),
        options={
            **dict.fromkeys((*_SWITCHES, "banded_window", "surprise_gate"), (False, True)),
            "feat_map": ("none", "quad2", "quad2_lowrank"),
            "n_delta": (1, 2),
            "regime": ("plain", "long memory"),
        },
        cost=_work,
        bound=2.2e9,
        needs=_past_the_window,
    ),
)


def model_sizes() -> list[Cases]:
    # The source's `step` ignores the additive write, which is a clause of its own.
    ablated = Ladder({}, [{**case, "route": "forward"} for case in _LARGEST]).over(_ABLATED)
    single = [*_ONE_KIND.over(_MODELS[1])(), *ablated(), *_EACH_KIND.over(*_MODELS)()]
    return [*single, *PAIRED.pairs_over(_MODELS[0])]


def model_gradient_sizes() -> list[Cases]:
    return [
        *_STEEP_MODELS.over(_MODELS[0], _MODELS[2])(),
        *_GRADIENTS.over(_MODELS[0], _MODELS[1])(),
        *Ladder({}, _LARGEST[:4] + _LARGEST[-2:]).over(*_MODELS[2:], _ABLATED)(),
        *_LONG_GRADIENTS.over(_MODELS[1])(),
    ]


_SERVED = {"n_layers": 2, "max_len": 4 * 1_200}
WALKS = pinned(model_cases(**HONOURED), max_len=300, window=4)
SCENARIOS = [
    (
        pinned(_MODELS[1], **_SERVED),
        Load(requests=260, steps=1_100, prefixes=(1, 2, 17, 70, 1_100), rows=70, selected=4, run=6),
    ),
    (
        pinned(_MODELS[0], **_SERVED, window=16),
        Load(requests=40, steps=530, prefixes=(1, 530), run=18),
    ),
    *(
        (pinned(kind, **_SERVED), Load(requests=25, steps=270, prefixes=(1, 140), run=6))
        for kind in _MODELS[2:]
    ),
]
