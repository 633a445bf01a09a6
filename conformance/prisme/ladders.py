"""The sizes and loads that every seed reaches: those of production, and just past powers of two."""

from collections.abc import Sequence
from typing import Any

from seqconform import Ladder, Pairs
from seqconform.conformance.common.gradients import EVERY_LAYOUT
from seqconform.conformance.common.sessions import Load
from seqconform.conformance.common.sizes import LONG, LONGEST, Sizes, each, pinned
from seqconform.conformance.prisme.model_cases import FALLING, model_cases
from seqconform.spec.prisme.config import PRESETS


def _heads(*shapes: tuple[int, int, int]) -> list[Sizes]:
    return [
        dict(zip(("head_dim", "n_heads", "n_kv_heads"), shape, strict=True)) for shape in shapes
    ]


def _workspaces(*shapes: tuple[int, int]) -> list[Sizes]:
    return [{"workspace_width": width, "workspace_heads": heads} for width, heads in shapes]


_SMALL: dict[str, Any] = {"B": 2, "T": 9, "vocab": 29, "n_layers": 1, "d_ff": 11, "max_budget": 3}
_SMALL |= {"head_dim": 8, "n_heads": 4, "n_kv_heads": 2}
_SMALL |= {"workspace_width": 12, "workspace_heads": 3, "workspace_ff": 9}
_NARROW = {"B": 1, **_heads((8, 1, 1))[0], **_workspaces((6, 1))[0]}
_BUSY = {**_NARROW, "repeated": True, "B": 130, "T": 64}
_PRESETS: list[Sizes] = [
    {"B": 1, **preset.model_dump(exclude={"d_model"})} for preset in PRESETS.values()
]
# The presets, and backbones of 8 and 70 billion parameters, for what only counts them.
BILLIONS = [
    *_PRESETS,
    {**_heads((128, 32, 8))[0], "n_layers": 32, "d_ff": 14_336, "vocab": 128_256},
    {**_heads((128, 64, 8))[0], "n_layers": 80, "d_ff": 28_672, "vocab": 128_256},
]
# All of the largest preset would take over 20 GB in float64, so the larger two have two layers.
_PRESETS = [_PRESETS[0], *({**preset, "n_layers": 2} for preset in _PRESETS[1:])]

_ROWS = each(B=(16, 65, 257))
_STREAMS = _heads((64, 12, 3), (64, 17, 1), (64, 32, 8), (128, 33, 3))
_BACKBONES = [
    *each(head_dim=(48, 64, 80, 96, 128, 160, 192, 256, 258), d_ff=(2048, 4201, 14_336, 32_800)),
    *_heads((4, 16, 1), (4, 24, 6), (4, 32, 32), (4, 64, 8), (4, 66, 33), (4, 130, 2)),
    *each(n_layers=(33, 65)),
    *each({"B": 1}, vocab=(32_768, 50_257, 151_936, 262_200)),
    *each({"B": 1, "n_heads": 2, "n_kv_heads": 1, "T": 300}, head_dim=(64, 128)),
    *({"B": 1, **stream} for stream in _STREAMS),
]
_WORKSPACES = [
    *_workspaces((96, 1), (128, 1), (258, 1), (132, 33), (256, 4), (512, 8), (768, 12), (1040, 8)),
    *each(workspace_ff=(768, 2048, 4201, 16_400)),
]
_FEW_BACKBONES = [
    *each(head_dim=(128, 258), d_ff=(32_800,), vocab=(151_936,), n_layers=(33,)),
    *_heads((4, 66, 33), (4, 130, 2)),
    {"B": 1, **_STREAMS[1]},
]
_FEW_WORKSPACES = [*_workspaces((258, 1), (132, 33), (520, 8)), {"workspace_ff": 16_400}]
_LONG, _LONGEST = ({**_NARROW, "T": length} for length in (LONG, LONGEST))


def _work(n: Sizes) -> float:
    """Of the equations, in multiplications. An operation on one value costs as much as dozens."""
    width, slot, tokens = n["n_heads"] * n["head_dim"], n["workspace_width"], n["B"] * n["T"]
    weights = width * (n["n_layers"] * (4 * width + 3 * n["d_ff"]) + n["vocab"] + 4 * slot)
    editor = slot * (12 * slot + 3 * n["workspace_ff"])
    values = n["n_layers"] * (10 * width + 3 * n["d_ff"] + n["T"] * n["n_heads"]) + 3 * n["vocab"]
    values += 20 * (10 * slot + n["workspace_ff"] + n["T"])
    return float((tokens + 300) * weights + (20 * tokens + 300) * editor + 100 * tokens * values)


_BACKBONE_SIZES = ("head_dim", "n_heads", "n_layers", "d_ff", "vocab")
_WORKSPACE_SIZES = ("workspace_width", "workspace_ff")


def _kernel(
    sizes: list[Sizes], gradients: list[Sizes], crossed: Sequence[str]
) -> tuple[Ladder, list[Sizes]]:
    """A kernel's size cases, and the fewer ones in which its gradients are taken."""
    pairs = Pairs(sizes=("B", "T", *crossed), cost=_work, bound=1e9)
    ladder = Ladder(_SMALL, [*_ROWS, _BUSY, *sizes], [*_PRESETS, _LONGEST], pairs)
    return ladder, [_ROWS[-1], {**_BUSY, "B": 66}, *gradients]


_PAST = [{**_NARROW, "past": past} for past in (2040, LONG)]
BACKBONE = _kernel([*_BACKBONES, _LONG], [*_FEW_BACKBONES, {**_NARROW, "T": 2100}], _BACKBONE_SIZES)
BANK = READOUT = _kernel(
    [*_WORKSPACES[4:8], *_STREAMS, _LONG],
    [_WORKSPACES[7], _STREAMS[3], _LONG],
    ("n_heads", "workspace_width"),
)
EDITOR = _kernel(
    [*_WORKSPACES, *_PAST, {**_NARROW, "T": 2100}],
    [*_FEW_WORKSPACES, _PAST[1], {**_NARROW, "T": 1100}],
    _WORKSPACE_SIZES,
)
CONTROLLER = _kernel([*_WORKSPACES, *BILLIONS, _LONG], [*_FEW_WORKSPACES, _LONG], _WORKSPACE_SIZES)

_SETTINGS = each(eta_max=(4.0,), clip=(0.01,), cost_weight=(10.0,), risk_weight=(5.0,))
# Outside float32 a large case would have thousands of near-ties to settle, so there it has none.
_MODELS = pinned(model_cases(drifts=(FALLING,)), favouring=True)
MODEL = Ladder(
    {**_SMALL, "T": 14},
    [
        *(*_SETTINGS, *each(B=(9,)), *_ROWS, *_WORKSPACES, *_BACKBONES),
        {**_NARROW, "T": 300, "max_budget": 8},
        {**_NARROW, "T": 1030, "max_budget": 2},
        {**_BUSY, "max_budget": 1, "route": "forward"},
        {**_BUSY, "B": 260, "T": 256, "max_budget": 0, "n_layers": 2, "route": "forward"},
        {**_LONG, "max_budget": 0, "resent": True, "n_layers": 2},
        {**_LONG, "max_budget": 1},
    ],
    [*_PRESETS, {**_LONGEST, "max_budget": 1}],
    Pairs(
        sizes=("B", "T", *_BACKBONE_SIZES, *_WORKSPACE_SIZES),
        needs=lambda sizes: {"max_budget": 2},
        cost=_work,
        bound=1.5e9,
    ),
)
model_sizes = MODEL.over(_MODELS)
model_gradient_sizes = Ladder(
    {**_SMALL, "T": 5, "max_budget": 2},
    [
        EVERY_LAYOUT,
        *_FEW_BACKBONES,
        *_FEW_WORKSPACES,
        {**_BUSY, "B": 33, "max_budget": 1},
        {**_NARROW, "B": 257, "T": 2, "max_budget": 1},
        {**_NARROW, "T": 530, "max_budget": 1},
        {**_NARROW, "T": 2100, "max_budget": 0},
    ],
    [{**_NARROW, "T": 2100, "max_budget": 1}],
).over(_MODELS)
trace_sizes = Ladder(_SMALL, [{"B": 65}, {**_NARROW, "T": 530}]).over(_MODELS)

_SERVED = {**_SMALL, "T": 17, "n_layers": 2, "max_budget": 2}
_SERVED |= {"n_heads": 2, "n_kv_heads": 1, "workspace_heads": 1}
WALKS = model_cases(shapes=((2, 17),), budgets=(2, 8, 3))
SCENARIOS = [
    (
        pinned(_MODELS, **_SERVED),
        Load(requests=130, steps=1_100, prefixes=(1, 2, 17, 70, 1_100), rows=70, selected=4),
    ),
    (
        pinned(_MODELS, **_SMALL | {"max_budget": 0}),
        Load(requests=40, steps=270, prefixes=(1, 140)),
    ),
]
