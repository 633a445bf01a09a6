"""What an adapter may offer for PRISME."""

from seqconform.spec.language_model import CONFIG, STATE, init_operation, model_operation
from seqconform.spec.operation import Method, Operation, Value, arrays, floats, ints, plain


def _traced(length: str) -> tuple[Value, ...]:
    return (
        floats("logits", f"B {length} vocab", "Next-token scores."),
        ints("actions", f"B {length} 8", "The id of each step's action; 24, STOP, fills the rest."),
        floats("values", f"B {length} 8", "The Q of each of those actions; 0 for STOP."),
    )


MODEL = model_operation(
    "prisme",
    (
        Method(
            name="forward_traced",
            summary="`forward`, with the actions that it took.",
            inputs=(ints("tokens", "B T", "Token ids."),),
            outputs=_traced("T"),
            optional=True,
        ),
        Method(
            name="extend_traced",
            summary="`extend`, with the actions that it took. Its states suit `step` and `extend`.",
            inputs=(ints("tokens", "B n", "The next token ids, one or more."), STATE),
            outputs=(*_traced("n"), STATE),
            optional=True,
        ),
    ),
)
INIT = init_operation("prisme")


def _part(
    name: str, prefix: str, summary: str, inputs: tuple[Value, ...], outputs: tuple[Value, ...]
) -> Operation:
    weights = arrays("weights", f'The tensors whose names start with "{prefix}.", by full name.')
    return Operation(
        name=f"prisme.{name}",
        summary=summary,
        inputs=(CONFIG, weights, *inputs),
        outputs=outputs,
        part_of=(MODEL.name,),
    )


def _slots(name: str, meaning: str) -> Value:
    return floats(name, "B T 16 workspace_width", meaning)


_SUMMARY = floats("summary", "B T workspace_width", "z, each position's projected hidden state.")
_STEP = plain("step", "The number of edits made so far: from 0 to max_budget − 1.")

BACKBONE = _part(
    "backbone",
    "backbone",
    "Score whole rows with the decoder alone. It is a Llama with tied embeddings.",
    (ints("tokens", "B T", "Token ids."),),
    (floats("logits", "B T vocab", "Next-token scores."),),
)
BANK = _part(
    "bank",
    "bank",
    "Project the residual stream to the source bank, and make each position's first slots.",
    (floats("hidden", "B T d_model", "H, the residual stream before the final norm."),),
    (
        floats("keys", "B T workspace_width", "K."),
        floats("values", "B T workspace_width", "V."),
        _SUMMARY,
        _slots("slots", "S0."),
    ),
)
EDIT = _part(
    "edit",
    "editor",
    "Carry out one action at each position.",
    (
        _slots("slots", "The slots of the last T of the bank's N positions."),
        floats("keys", "B N workspace_width", "K. Position t of `slots` sees rows 0 to N − T + t."),
        floats("values", "B N workspace_width", "V."),
        ints("actions", "B T", "Action ids from 0 to 24. STOP changes nothing."),
        _STEP,
    ),
    (_slots("slots", "The slots after the write, as a new array."),),
)
CONTROLLER = _part(
    "controller",
    "controller",
    "Value every action at each position, and choose one.",
    (
        _SUMMARY,
        _slots("slots", "The slots as they are now."),
        ints("positions", "T", "Each token's index in its whole row, from 0, in any order."),
        _STEP,
    ),
    (
        floats("heads", "B T 24 4", "Per edit: gain ĝ, predicted cost ĉ, log σ̂ and harm."),
        floats("costs", "T 24", "The analytic c(a) of each edit."),
        floats("values", "B T 25", "Q. The last is STOP's."),
        ints("actions", "B T", "The id of the chosen action."),
    ),
)
READOUT = _part(
    "readout",
    "readout",
    "Turn the change in the slots into a correction of the residual stream.",
    (_SUMMARY, _slots("initial", "S0."), _slots("final", "The slots after the last edit.")),
    (floats("correction", "B T d_model", "Δ."),),
)
PARAMETER_COUNT = Operation(
    name="prisme.parameter_count",
    summary="Count the parameters of the real modules, built without storage (a meta device).",
    inputs=(CONFIG,),
    outputs=(
        plain("backbone", "An integer. The tied embedding counts once."),
        plain("workspace", "An integer: the bank, editor, controller and readout."),
    ),
)

OPERATIONS = (BACKBONE, BANK, EDIT, CONTROLLER, READOUT, PARAMETER_COUNT, MODEL, INIT)
