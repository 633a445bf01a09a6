"""Values that pass through a narrower number format than the run's."""

from evidence.catalog import Operations, entry
from evidence.mutants.prisme.cache import state_after
from evidence.mutants.prisme.model import traced
from evidence.mutants.tools import changed, mutate, rounded, untraced, with_gradient, with_output
from seqconform.impls.reference.prisme.backbone import Attention, Backbone
from seqconform.impls.reference.prisme.bank import Bank
from seqconform.impls.reference.prisme.controller import Controller
from seqconform.impls.reference.prisme.editor import Editor
from seqconform.impls.reference.prisme.layers import Cache
from seqconform.impls.reference.prisme.readout import Readout
from seqconform.spec.prisme.operations import BACKBONE, BANK, CONTROLLER, EDIT, MODEL, READOUT


@entry("prisme.backbone.equations")
def bfloat16_positions() -> Operations:
    """Positions are held in bfloat16, which merges neighbours from 256 on."""
    return mutate(
        Backbone,
        BACKBONE,
        MODEL,
        angles=lambda self, at: Backbone.angles(self, at.bfloat16().double()),
    )


@entry("prisme.backbone.equations")
def half_rotary_table() -> Operations:
    """The cosines and sines are stored in float16."""
    return mutate(
        Backbone,
        BACKBONE,
        MODEL,
        rotation=lambda *given: tuple(map(rounded, Backbone.rotation(*given))),
    )


@entry("prisme.backbone.equations")
def half_keys() -> Operations:
    """The backbone's keys are rounded to float16."""
    return mutate(with_output(Attention, "k_proj", rounded), BACKBONE, MODEL)


def _rounded(cache: Cache) -> Cache:
    return Cache(rounded(cache.keys), rounded(cache.values))


@entry("prisme.cache.step")
def half_bank_cache() -> Operations:
    """`step` stores the bank in float16."""
    return untraced(state_after("step", lambda _, after: after._replace(bank=_rounded(after.bank))))


@entry("prisme.cache.split")
def half_prefill_cache() -> Operations:
    """`extend` stores the last layer's cache in float16."""
    return mutate(
        state_after(
            "extend",
            lambda _, after: after._replace(
                layers=(*after.layers[:-1], _rounded(after.layers[-1]))
            ),
        )
    )


_HALF_ARGMAX = changed(
    Controller, choose=lambda self, values: Controller.choose(self, rounded(values))
)


@entry("prisme.controller.greedy")
def half_argmax() -> Operations:
    """The argmax compares values that are rounded to float16."""
    return mutate(_HALF_ARGMAX, CONTROLLER, MODEL)


@entry("prisme.model.trace")
def half_trace_values() -> Operations:
    """The trace's values are rounded to float16."""
    return mutate(traced(lambda trace: trace._replace(values=rounded(trace.values))))


@entry("prisme.editor.equations")
def half_slot_keys() -> Operations:
    """The snapshot's keys are rounded to float16."""
    return mutate(with_output(Editor, "slot_attn.k_proj", rounded), EDIT, MODEL)


@entry("prisme.bank.projections")
def half_bank_values() -> Operations:
    """The bank's V is rounded to float16."""
    return mutate(with_output(Bank, "v_proj", rounded), BANK, MODEL)


@entry("prisme.model.equations")
def half_bank_values_in_model() -> Operations:
    """The bank's V is rounded to float16, in a model that offers no part and no trace."""
    return untraced(with_output(Bank, "v_proj", rounded))


@entry("prisme.readout.formula")
def half_readout_query() -> Operations:
    """The readout's query is rounded to float16."""
    return mutate(with_output(Readout, "q_proj", rounded), READOUT, MODEL)


@entry("prisme.model.equations")
def bfloat16_values_untraced() -> Operations:
    """The argmax compares values that are rounded to bfloat16."""
    return untraced(Controller, choose=lambda self, q: Controller.choose(self, q.bfloat16()))


@entry("prisme.model.equations")
def half_correction_in_model() -> Operations:
    """Δ is rounded to float16."""
    return untraced(with_output(Readout, "out_proj", rounded))


@entry("prisme.model.gradient")
def half_backward() -> Operations:
    """The gradient that reaches the correction is rounded to float16."""

    return mutate(with_output(Readout, "out_proj", lambda x: with_gradient(x, rounded)))
