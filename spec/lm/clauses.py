"""Each way of using a language model gives the logits of `forward` on each row alone."""

from seqconform.spec.clause import Clause
from seqconform.spec.lm.operations import MODEL
from seqconform.spec.section import presuming

_REASON = "Whoever uses a model this way relies on getting the same model."

_SECTIONS = {
    "The uncached forward pass": {
        "forward.memory": "The logits hold no NaN, and depend on earlier tokens.",
        "forward.repeatable": "The same row gets the same logits each time.",
        "forward.causal": "Neither later tokens nor their absence changes a logit.",
        "forward.batch": "A row gets in a batch the logits that it gets alone.",
        "forward.left-padded": "Masked pads before a row change none of its logits.",
        "forward.right-padded": "Masked pads after a row change none of its logits.",
        "forward.packed": "Sequences that lie end to end each get the logits that they get alone.",
    },
    "Decoding with a cache": {
        "cache.step": "Steps from an empty state give the logits of `forward`.",
        "cache.prefill": "A prompt in one call, and steps after it, give the logits of `forward`.",
        "cache.batch": "Rows of equal length decode together as they do alone.",
        "cache.split": "Any split of a row into calls gives the logits of `forward`.",
        "cache.inferred-positions": "Decoding is right when the model is not told the positions.",
        "cache.left-padded": "Prompts padded on the left decode as they do alone.",
        "cache.right-padded": "Prompts padded on the right decode as they do alone.",
        "cache.padded-turn": "Pads between a filled cache and the next tokens change nothing.",
        "cache.right-padded-turn": "Pads after a filled cache's next tokens change nothing.",
        "cache.reorder": "After rows are reordered or replaced by others, as in beam search, each "
        "continues the row that it was taken from.",
        "cache.resize": "After rows are dropped or repeated, each continues its own.",
        "cache.rollback": "After a partly accepted draft, the rejected tokens leave no trace.",
        "cache.saved": "A state that was saved and loaded continues as it would have.",
        "cache.long-decode": "Decoding is still right after many steps, and late in a long row.",
    },
    "Several requests on one model": {
        "serving.after-another": "A request gets the same logits after any other has ended.",
        "serving.interleaved": "Requests that take turns each get the logits that they get alone.",
        "cache.merge": "After two batches are joined, each row continues its own.",
        "cache.fork": "A state and its copies can each be continued another way.",
        "cache.reset": "A state that was reset serves as a new one.",
        "serving.mixed": "The calls that the model supports are right in any order.",
    },
    "The library's own generation": {
        "generate.greedy": "Greedy decoding chooses from the logits of `forward`.",
        "generate.batch": "Prompts of any lengths are continued together as they are alone.",
        "generate.beams": "Each beam is scored as `forward` scores its tokens.",
        "generate.chunked-prefill": "A prompt that is prefilled in chunks is continued the same.",
        "generate.chunked-batch": "Prompts of any lengths can be prefilled in chunks together.",
        "generate.second-turn": "A later turn on the same cache follows the whole conversation.",
        "generate.assisted": "Decoding from drafts chooses from the logits of `forward`.",
        "generate.assisted-turn": "A later turn can be decoded from drafts.",
        "generate.static-cache": "Decoding on a cache of fixed size is the same.",
        "generate.static-chunked": "A cache of fixed size can be prefilled in chunks.",
        "generate.continuous-batching": "Requests that join and leave a running batch are "
        "continued as they are alone.",
    },
    "How the model is called": {
        "serving.callers": "A request gets the same logits from refilled, overwritten or strided "
        "arrays, on any thread, and in torch's modes.",
    },
}
# From clauses to the plainer ones whose calls they make too.
_PRESUMED = {
    "*": "forward.memory",
    "forward.[!m]* cache.* serving.* generate.*": "forward.repeatable",
    "forward.*-padded forward.packed cache.* serving.* generate.*": "forward.causal",
    "forward.*-padded cache.batch": "forward.batch",
    "cache.* serving.* generate.*": "cache.step",
    "cache.[!s]* cache.split cache.saved serving.* generate.*": "cache.prefill",
    "cache.*padded* cache.reorder cache.resize cache.merge "
    "serving.after-another generate.batch generate.beams generate.continuous-*": "cache.batch",
    "cache.left-padded": "forward.left-padded",
    "cache.right-padded": "forward.right-padded",
    "cache.merge": "cache.split",
    "cache.padded-turn": "cache.left-padded cache.split",
    "cache.right-padded-turn": "cache.right-padded cache.split",
    "cache.resize generate.beams": "cache.reorder",
    "cache.rollback generate.chunked-prefill generate.second-turn generate.assisted": "cache.split",
    "serving.interleaved cache.reset": "serving.after-another",
    "cache.fork cache.merge generate.assisted generate.continuous-*": "serving.interleaved",
    "serving.mixed": "cache.* serving.[ai]*",
    "serving.callers": "cache.*-turn cache.reorder serving.after-another",
    "generate.*": "generate.greedy",
    "generate.batch generate.continuous-batching": "cache.*-padded",
    "generate.assisted": "cache.rollback",
    "generate.chunked-batch": "generate.chunked-prefill generate.batch cache.*padded-turn",
    "generate.assisted-turn": "generate.assisted generate.second-turn",
    "generate.static-chunked": "generate.static-cache generate.chunked-prefill",
    "generate.static-cache generate.continuous-batching": "generate.batch",
    "generate.continuous-batching": "cache.merge cache.resize",
}

CLAUSES = presuming(
    [
        Clause(
            id=f"lm.{name}",
            text=text,
            section=section,
            basis="consistency",
            operations=(MODEL.name,),
            reason=_REASON,
            needs_weights=False,
        )
        for section, texts in _SECTIONS.items()
        for name, text in texts.items()
    ],
    _PRESUMED,
)
