"""What an adapter may offer of any causal language model. It needs only the first three methods."""

from seqconform.spec.language_model import MODEL_METHODS, STATE
from seqconform.spec.operation import (
    Method,
    Operation,
    Value,
    arrays,
    bools,
    floats,
    ints,
    opaque,
    plain,
)

_TOKENS = ints("tokens", "B T", "Token ids.")
_LOGITS = floats("logits", "B T vocab", "Next-token scores.")
_IN_PLACE = "It may update `state` and return that same object."


def _optional(name: str, summary: str, inputs: tuple[Value, ...], *outputs: Value) -> Method:
    return Method(name=name, summary=summary, inputs=inputs, outputs=outputs, optional=True)


def _generation(name: str, summary: str, *options: Value) -> Method:
    return _optional(
        f"generate_{name}",
        f"{summary} Nothing is sampled, penalised or stopped early.",
        (
            plain("prompts", "Lists of token ids, which may differ in length."),
            plain("new_tokens", "How many tokens to generate for each."),
            *options,
        ),
        ints("tokens", "R N", "The new tokens of each row."),
        floats(
            "scores",
            "R N S",
            "What each token was chosen from: logits or log-probabilities (S is the vocabulary), "
            "or else only the token's own log-probability (S = 1), or else nothing (S = 0).",
        ),
    )


_UNCACHED = (
    _optional(
        "forward_padded",
        "`forward` for rows of unequal length.",
        (_TOKENS, bools("mask", "B T", "False at pads, which lie on one side and hold any id.")),
        floats("logits", "B T vocab", "Next-token scores; anything at a pad."),
    ),
    _optional(
        "forward_packed",
        "`forward` for several sequences that lie end to end in one row.",
        (
            ints("tokens", "1 T", "Token ids."),
            ints("positions", "1 T", "Each token's position in its sequence. 0 begins the next."),
        ),
        floats("logits", "1 T vocab", "Next-token scores."),
    ),
)
_CACHED = (
    _optional(
        "extend_without_positions",
        "`extend`, where the model is left to work out the positions from its cache.",
        (ints("tokens", "B n", "The next token ids."), STATE),
        floats("logits", "B n vocab", "Next-token scores."),
        STATE,
    ),
    _optional(
        "fork_state",
        "Copy a state, so that both can be continued. A model whose calls never update a state in "
        "place needs no such method.",
        (STATE,),
        STATE,
    ),
    _optional("reload_state", "Save a state to a file, and load it again.", (STATE,), STATE),
    _optional(
        "merge_states",
        "Join two batches: the rows of `state`, then those of `other`. Neither is used again.",
        (STATE, opaque("other", "A state whose rows may have other lengths.")),
        STATE,
    ),
    _optional(
        "begin_draft",
        f"Announce that the next tokens may be rolled back, if the model must know. {_IN_PLACE}",
        (STATE, plain("count", "The length of the draft.")),
        STATE,
    ),
    _optional(
        "rollback_state",
        f"Forget the last tokens of every row, which a draft got wrong. {_IN_PLACE}",
        (STATE, plain("count", "How many: at least 1, and at most all of the draft.")),
        STATE,
    ),
    _optional("reset_state", f"Empty a state for as many new rows. {_IN_PLACE}", (STATE,), STATE),
)
GENERATION = (
    _generation("greedy", "Run the library's own greedy decoding on the prompts as one batch."),
    _generation(
        "beams",
        "Run its beam search, and return every beam of each prompt in turn.",
        plain("beams", "The number of beams."),
    ),
    _generation(
        "chunked",
        "Decode greedily, with the prompts prefilled in chunks.",
        plain("chunk", "The tokens in a chunk."),
    ),
    _generation(
        "turns",
        "Decode one conversation greedily on one cache. Each prompt is a turn, which follows the "
        "earlier turns and their answers.",
    ),
    _generation("assisted", "Decode one prompt greedily from drafts, which are partly right."),
    _generation("static", "Decode greedily on a cache of fixed size."),
    _generation("assisted_turns", "`generate_turns`, from drafts."),
    _generation(
        "static_chunked",
        "`generate_chunked`, on a cache of fixed size.",
        plain("chunk", "The tokens in a chunk."),
    ),
    _generation(
        "continuous",
        "Decode greedily by continuous batching. Prompt i gets `new_tokens` − i % 3 tokens, so "
        "that requests end at different times. The rest of its row holds anything.",
        plain("slots", "The most requests that run at once."),
    ),
)
_FOR_THE_GRADER = (
    _optional(
        "row_limits",
        "Say which rows to draw.",
        (),
        plain(
            "limits",
            "A dict with any of: vocab (ids are below it; by default the logits' width), longest "
            "(the most tokens in a row), avoid (ids with a meaning of their own, such as an "
            "image's), window (the longest window or chunk, which rows should exceed).",
        ),
    ),
    _optional(
        "use_variant",
        "Become one of several models, such as with another attention kernel. This comes before "
        "any other call.",
        (plain("variant", "Each clause's scenarios count from 0. Take it modulo the variants."),),
        plain("name", "A few words on that variant, for the report."),
    ),
    _optional(
        "forward_nudged",
        "`forward` with noise in place of rounding, to measure the limit. Multiply each layer's "
        "result by 1 + size × a standard normal draw. The worker does this for a model that "
        "computes in torch.",
        (
            _TOKENS,
            plain("size", "The noise's relative size. A negative one mirrors the same draws."),
            plain("seed", "An integer that seeds the draws."),
        ),
        _LOGITS,
    ),
    _optional(
        "record_layers",
        "Record the layers' outputs from now on, and return those since this was last called.",
        (),
        arrays(
            "outputs",
            "By layer, in the order in which they first finished: [N, width], with a row for each "
            "token of each call.",
        ),
    ),
    _optional(
        "write_script",
        "Write a program that shows a failure with the library alone.",
        (
            plain("calls", "Dicts of method, arguments by name, and the numbers state and source."),
            plain(
                "wrong",
                "None if the last call raised or gave a wrong shape. Otherwise a dict: its logits "
                "at [row, column] are further than limit from those of forward([tokens]) at "
                "[0, position].",
            ),
        ),
        plain("script", "Python source, which ends in an exception while the fault is there."),
    ),
)

MODEL = Operation(
    name="lm.model",
    summary="Give a causal language model, with weights of its own, that has served no request. "
    "This is called for every scenario, so keep what is slow to load.",
    inputs=(),
    outputs=(opaque("model", "An object with the methods below."),),
    methods=(
        *(method for method in MODEL_METHODS if method.name != "trainable"),
        *_UNCACHED,
        *_CACHED,
        *GENERATION,
        *_FOR_THE_GRADER,
    ),
)
OPERATIONS = (MODEL,)
