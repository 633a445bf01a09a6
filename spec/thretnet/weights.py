"""The names and shapes of a checkpoint. The document names no tensor, so the names are ours."""

from seqconform.spec.tensor import TensorSpec
from seqconform.spec.thretnet.banks import BANKS, BRANCHES, PHASES, READ_GROUPINGS
from seqconform.spec.thretnet.config import ThRetNetConfig
from seqconform.spec.thretnet.geometry import (
    GROUPS,
    LAYERS,
    LIFTED,
    META_WIDTH,
    MLP_WIDTH,
    RADIX,
    READ_WIDTH,
    STAGE_DIGITS,
    WIDTH,
)

BUTTERFLY_SHAPE = (len(STAGE_DIGITS), GROUPS, RADIX, RADIX)
LIFT_SHAPE = (GROUPS, LIFTED, RADIX)
REDUCTION_SHAPE = (GROUPS, RADIX, LIFTED)

CELL_SHOCKS = ("memory_in", "memory_out", "mlp_in", "mlp_out")
VOCABULARY_SHOCKS = ("vocab_in", "vocab_out")

Shapes = dict[str, tuple[int, ...]]


def _shocks(sites: tuple[str, ...]) -> Shapes:
    return {
        f"{site}.{phase}.{part}": (WIDTH,)
        for site in sites
        for phase in PHASES
        for part in ("offset", "scale")
    }


def _norm(name: str) -> Shapes:
    return {f"{name}.weight": (WIDTH,), f"{name}.bias": (WIDTH,)}


def _specs(shapes: Shapes) -> dict[str, TensorSpec]:
    return {name: TensorSpec(shape=shape) for name, shape in shapes.items()}


def layer_layout() -> dict[str, TensorSpec]:
    """One layer's tensors, without the `layers.<l>.` prefix."""
    writer = {"key": BUTTERFLY_SHAPE, "value": BUTTERFLY_SHAPE, "lift": LIFT_SHAPE}
    return _specs(
        {
            **_norm("memory_norm"),
            **_norm("mlp_norm"),
            **_shocks(CELL_SHOCKS),
            **{f"read.{phase}.{bank}": (WIDTH, WIDTH) for phase, bank in READ_GROUPINGS},
            **{f"write.{bank}.{part}": writer[part] for bank in BANKS for part in writer},
            **{f"meta_query.{phase}": (META_WIDTH, WIDTH) for phase in PHASES},
            "meta_key": (META_WIDTH, READ_WIDTH),
            "reduction": REDUCTION_SHAPE,
            "output": BUTTERFLY_SHAPE,
            "mlp_up.weight": (MLP_WIDTH, WIDTH),
            "mlp_up.bias": (MLP_WIDTH,),
            "mlp_down.weight": (WIDTH, MLP_WIDTH),
            "mlp_down.bias": (WIDTH,),
        }
    )


def weight_layout(config: ThRetNetConfig) -> dict[str, TensorSpec]:
    """A fixed field takes only its default. `<l>` counts the `layers` layers.

    | Tensor | Shape | Role |
    | --- | --- | --- |
    | `embedding.weight` | `[vocab, width]` | parameter |
    | `classifier.weight` | `[classes, width]` | parameter |
    | `class_table.{reasoning,finalization}` | `[classes, width]` | parameter |
    | `vocab_{in,out}.{reasoning,finalization}.{offset,scale}` | `[width]` | parameter |
    | `layers.<l>.{memory,mlp}_norm.{weight,bias}` | `[width]` | parameter |
    | `layers.<l>.memory_{in,out}.{reasoning,finalization}.{offset,scale}` | `[width]` | parameter |
    | `layers.<l>.mlp_{in,out}.{reasoning,finalization}.{offset,scale}` | `[width]` | parameter |
    | `layers.<l>.read.reasoning.{P_R,R}` | `[width, width]` | parameter |
    | `layers.<l>.read.finalization.{P_F,R,F}` | `[width, width]` | parameter |
    | `layers.<l>.write.{P_R,P_F,R,F}.{key,value}` | `[7, 64, 4, 4]` | parameter |
    | `layers.<l>.write.{P_R,P_F,R,F}.lift` | `[64, 6, 4]` | parameter |
    | `layers.<l>.meta_query.{reasoning,finalization}` | `[32, width]` | parameter |
    | `layers.<l>.meta_key` | `[32, heads * value_width]` | parameter |
    | `layers.<l>.reduction` | `[64, 4, 6]` | parameter |
    | `layers.<l>.output` | `[7, 64, 4, 4]` | parameter |
    | `layers.<l>.mlp_up.weight` | `[mlp_width, width]` | parameter |
    | `layers.<l>.mlp_up.bias` | `[mlp_width]` | parameter |
    | `layers.<l>.mlp_down.weight` | `[width, mlp_width]` | parameter |
    | `layers.<l>.mlp_down.bias` | `[width]` | parameter |
    | `final_norm.{weight,bias}` | `[width]` | parameter |
    | `head.weight` | `[vocab, width]` | tied to `embedding.weight` |

    `embedding.weight` is looked up by row, and a class table is applied as `x W`. A tensor of three
    or four axes is a stack of small matrices, each [outputs, inputs].
    [The equations](thretnet.md) use these names.
    """
    embedding, table = (config.vocab, WIDTH), (config.classes, WIDTH)
    layout = _specs(
        {
            "embedding.weight": embedding,
            "classifier.weight": table,
            **{f"class_table.{phase}": table for phase in PHASES},
            **_shocks(VOCABULARY_SHOCKS),
            **_norm("final_norm"),
        }
    )
    per_layer = layer_layout()
    for layer in range(LAYERS):
        layout |= {f"layers.{layer}.{name}": tensor for name, tensor in per_layer.items()}
    layout["head.weight"] = TensorSpec(shape=embedding, tied_to="embedding.weight")
    return layout


def parameter_count(config: ThRetNetConfig) -> int:
    """The closed form."""
    layer = (
        5 * WIDTH * WIDTH  # read heads
        + 9 * len(STAGE_DIGITS) * GROUPS * RADIX * RADIX  # four keys, four values, the output
        + 5 * GROUPS * LIFTED * RADIX  # four lifts, the reduction
        + META_WIDTH * (2 * WIDTH + READ_WIDTH)
        + (2 * WIDTH * MLP_WIDTH + MLP_WIDTH + WIDTH)
        + (4 + 16) * WIDTH  # two norms; four shocks in two phases
    )
    # Outside the layers: the classifier and two tables; two shocks in two phases; one norm.
    return LAYERS * layer + WIDTH * (config.vocab + 3 * config.classes + 8 + 2)


def owner(name: str) -> str | None:
    """The phase that owns a tensor of the checkpoint, or None if the phases share it."""
    for bank, branch in BRANCHES.items():
        if f".write.{bank}." in name or branch.phase in name:
            return branch.phase
    return None
