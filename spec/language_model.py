"""The operations that every architecture has: `<name>.model` and `<name>.init`."""

from seqconform.spec.operation import Method, Operation, arrays, bools, floats, ints, opaque, plain

CONFIG = plain("config", "Every field of the architecture's config, as a dict.")
WEIGHTS = arrays("weights", "The tensors of a checkpoint, by name.")
STATE = opaque("state", "What the model remembers of one batch of requests.")


def _continuation(name: str, length: str, summary: str, *, optional: bool) -> Method:
    return Method(
        name=name,
        summary=summary,
        inputs=(ints("tokens", f"B {length}", "The next token ids."), STATE),
        outputs=(floats("logits", f"B {length} vocab", "Next-token scores."), STATE),
        optional=optional,
    )


MODEL_METHODS = (
    Method(
        name="forward",
        summary="Score whole rows from their start.",
        inputs=(ints("tokens", "B T", "Token ids."),),
        outputs=(floats("logits", "B T vocab", "Next-token scores."),),
    ),
    Method(
        name="init_state",
        summary="Make the state of requests that have seen no token.",
        inputs=(plain("batch", "The number of rows."),),
        outputs=(STATE,),
    ),
    _continuation(
        "step",
        "1",
        "Consume one token. Leave `state` as it was, or update it and return that same object.",
        optional=False,
    ),
    _continuation("extend", "n", "Consume several tokens, from any state.", optional=True),
    Method(
        name="extend_padded",
        summary="`extend` for rows of unequal length. Pads are ignored, now and in later calls.",
        inputs=(
            ints("tokens", "B n", "The next token ids. A pad holds any valid id."),
            bools("mask", "B n", "False at pads. A row is pads, one or more tokens, then pads."),
            STATE,
        ),
        outputs=(floats("logits", "B n vocab", "Next-token scores; anything at a pad."), STATE),
        optional=True,
    ),
    Method(
        name="select",
        summary="Reorder, repeat or drop a state's rows, as beam search and a server do. Leave "
        "`state` as it was, or update it and return that same object.",
        inputs=(STATE, ints("rows", "R", "Row i of the new state continues row rows[i].")),
        outputs=(STATE,),
        optional=True,
    ),
    Method(
        name="trainable",
        summary="Give the tensors that training updates, so that their gradients can be graded.",
        inputs=(),
        outputs=(arrays("parameters", "By checkpoint name, with a tied tensor listed once."),),
        optional=True,
    ),
)


def model_operation(architecture: str, extra_methods: tuple[Method, ...] = ()) -> Operation:
    return Operation(
        name=f"{architecture}.model",
        summary="Build the language model from a config and its weights.",
        inputs=(CONFIG, WEIGHTS),
        outputs=(opaque("model", "An object with the methods below."),),
        methods=MODEL_METHODS + extra_methods,
    )


def init_operation(architecture: str) -> Operation:
    return Operation(
        name=f"{architecture}.init",
        summary="Draw the weights of an untrained model.",
        inputs=(CONFIG, plain("seed", "An integer that seeds the draw.")),
        outputs=(WEIGHTS,),
    )
