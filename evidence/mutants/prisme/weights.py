"""Faults in the initial weights and in the number of parameters."""

from typing import Any

from torch import nn

from evidence.catalog import Operations, entry
from evidence.mutants.tools import (
    Call,
    Function,
    after_init,
    mutate,
    with_attribute,
    with_config,
    wrap,
)
from seqconform.impls.reference.prisme.backbone import Backbone
from seqconform.impls.reference.prisme.editor import Editor
from seqconform.impls.reference.prisme.layers import Dense
from seqconform.impls.reference.prisme.model import PrismeLM
from seqconform.spec.prisme.operations import INIT, PARAMETER_COUNT


def _initialised(name: str, fill: Function) -> Operations:
    return mutate(after_init(PrismeLM, lambda self: fill(self.get_parameter(name))), INIT)


@entry("prisme.init.zero-output")
def small_random_output() -> Operations:
    """U starts tiny, not zero."""
    return _initialised("readout.out_proj.weight", lambda it: nn.init.normal_(it, std=1e-8))


@entry("prisme.init.values")
def unit_slot_embeddings() -> Operations:
    """The slot embeddings keep torch's default N(0, 1)."""
    return _initialised("bank.slot_embed.weight", nn.init.normal_)


@entry("prisme.init.values")
def closed_initial_gate() -> Operations:
    """The write gate's bias starts at −2."""
    return _initialised("editor.gate.bias", lambda it: nn.init.constant_(it, -2))


@entry("prisme.init.values")
def unit_controller_heads() -> Operations:
    """The controller's heads are neither zero nor small, but N(0, 1)."""
    return _initialised("controller.heads.weight", nn.init.normal_)


@entry("prisme.init.values")
def uniform_embedding() -> Operations:
    """The embedding is uniform, with the right variance."""
    bound = 0.02 * 3**0.5
    return _initialised(
        "backbone.embed_tokens.weight", lambda it: nn.init.uniform_(it, -bound, bound)
    )


@entry("prisme.init.values")
def seed_ignored() -> Operations:
    """Every seed gives the same weights."""
    return wrap(INIT, lambda c: c.run(seed=0))


@entry("prisme.init.values")
def cloned_projection() -> Operations:
    """The bank's W_V starts as a copy of W_K."""

    def init(c: Call) -> Any:
        weights = c.run()
        return weights | {"bank.v_proj.weight": weights["bank.k_proj.weight"].clone()}

    return wrap(INIT, init)


def _counted(part: type) -> Operations:
    return mutate(part, PARAMETER_COUNT)


@entry("prisme.count.published", "prisme.count.workspace")
def gate_without_bias() -> Operations:
    """The write gate has no bias."""
    return _counted(with_attribute(Editor, "gate", "bias", None))


@entry("prisme.count.workspace")
def editor_width_from_backbone() -> Operations:
    """f_w is taken to be d, which it is at the three presets."""
    return _counted(with_config(Editor, workspace_ff=lambda config: config.d_model))


@entry("prisme.count.backbone")
def separate_head() -> Operations:
    """The output head is a matrix of its own."""
    return _counted(
        after_init(
            Backbone,
            lambda self: self.add_module("output", Dense(self.config.d_model, self.config.vocab)),
        )
    )
