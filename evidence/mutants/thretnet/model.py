"""Faults in how the model joins its parts, which only the whole model shows."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from evidence.catalog import Operations, entry
from evidence.mutants.thretnet import RIGHT
from evidence.mutants.tools import after_call, mutate, with_config, wrap
from seqconform.impls.reference.thretnet import Kernels, Layer, ThRetNetLM
from seqconform.impls.reference.thretnet.banks import BRANCHES
from seqconform.impls.reference.thretnet.cell import Banks
from seqconform.impls.reference.thretnet.parameters import Group
from seqconform.impls.reference.thretnet.rows import Rows
from seqconform.spec.thretnet.operations import MODEL


def _shock_with(choose: Callable[[ThRetNetLM, Any, str], tuple[Any, str]]) -> Operations:
    return mutate(
        ThRetNetLM,
        shock=lambda self, site, branch, x: ThRetNetLM.shock(self, *choose(self, site, branch), x),
    )


@entry("thretnet.model.parallel", slow=True)
def wrong_prompt_branch_decoded() -> Operations:
    """The prompt's logits come from P_F."""
    return mutate(ThRetNetLM, decoded_branch=lambda self, region: ("P_F", "R", "F")[region])


@entry("thretnet.model.parallel", slow=True)
def model_with_exact_gelu() -> Operations:
    """The model, offered alone, uses the erf form of GELU."""
    return mutate(Kernels, gelu=lambda self, x: F.gelu(x))


@entry("thretnet.model.parallel", slow=True)
def model_forgets_after_64_tokens() -> Operations:
    """The model's parallel reads reach back 64 tokens only."""
    return mutate(Kernels, scores=lambda self, *given: RIGHT.scores(*given).triu(-64))


@entry("thretnet.model.parallel", slow=True)
def model_ignores_lift_option() -> Operations:
    """The model always rescales its lifts."""
    return mutate(Kernels, lift=lambda self, x, delta, _: RIGHT.lift(x, delta, "rescaled"))


@entry("thretnet.model.parallel", slow=True)
def final_norm_epsilon_too_large() -> Operations:
    """The last layer norm's epsilon is 1e-3."""

    def decode(self: ThRetNetLM, branch: str, x: Tensor) -> Tensor:
        normed = F.layer_norm(x, (256,), self.final_norm.weight, self.final_norm.bias, 1e-3)
        return self.shock(self.vocab_out, branch, normed) @ self.head.weight.T

    return mutate(ThRetNetLM, decode=decode)


@entry("thretnet.model.parallel", slow=True)
def model_ignores_second_eor_option() -> Operations:
    """The model always gives the second EOR to reasoning."""
    return mutate(with_config(Rows, second_eor="reasoning"))


@entry("thretnet.model.clock")
def clock_restarts() -> Operations:
    """Each region of a call counts its positions from the call's start."""

    def positions(self: Rows, regions: Tensor, clock: Tensor) -> Tensor:
        earlier = (regions[:, None] < regions[..., None]).sum(-1)
        return Rows.positions(self, regions, clock) - earlier

    return mutate(Rows, positions=positions)


@entry("thretnet.model.class-phase-once")
def class_phase_in_every_layer() -> Operations:
    """The class vector is added again before every later layer."""

    def add_again(model: ThRetNetLM) -> None:
        def hook(layer: Layer, given: tuple[Any, ...]) -> tuple[Any, ...]:
            branch, form, x, span, banks = given
            return branch, form, x + model.class_vector(branch, x, span.positions), span, banks

        for layer in model.layers[1:]:
            layer.register_forward_pre_hook(hook)

    return after_call(MODEL, add_again)


@entry("thretnet.model.phase-directions")
def phases_turn_alike() -> Operations:
    """Finalization's class vectors turn the way reasoning's do."""
    return mutate(
        Kernels, class_phase=lambda self, x, at, w, table, _: RIGHT.class_phase(x, at, w, table, 1)
    )


@entry("thretnet.model.phase-weights")
def prompt_uses_one_vocabulary_shock() -> Operations:
    """P_F takes its vocabulary shock from reasoning."""
    return _shock_with(lambda model, site, branch: (site, branch.replace("P_F", "P_R")))


@entry("thretnet.model.visibility")
def prompt_run_once() -> Operations:
    """Finalization reads the prompt from P_R."""

    def frozen_state(self: Layer, branch: str, bank: str, banks: Banks) -> Tensor:
        return Layer.frozen_state(self, branch, bank.replace("P_F", "P_R"), banks)

    return mutate(Layer, frozen_state=frozen_state)


@entry("thretnet.model.independent-heads")
def equal_heads_merged() -> Operations:
    """Read heads that are loaded equal become one tensor."""

    def merge(model: Any) -> None:
        for read in (layer.read for layer in model.layers):
            if torch.equal(read.finalization.R, read.reasoning.R):
                read.finalization.R = read.reasoning.R

    return after_call(MODEL, merge)


@entry("thretnet.model.tied")
def classifier_is_a_copy() -> Operations:
    """The output classifier is a copy of the embedding, so its gradient is lost."""
    return after_call(
        MODEL,
        lambda model: setattr(
            model.head, "weight", nn.Parameter(model.head.weight.detach().clone())
        ),
    )


@entry("thretnet.model.fixed-bases")
def lift_basis_trains() -> Operations:
    """The DCT basis is listed among the tensors that train."""
    basis = nn.Parameter(torch.tensor(RIGHT.lift_basis, dtype=torch.float32))
    return mutate(
        ThRetNetLM, trainable=lambda self: {**ThRetNetLM.trainable(self), "lift_basis": basis}
    )


@entry("thretnet.model.fixed-bases")
def one_lift_does_not_train() -> Operations:
    """One layer's P_F lifts get no gradient."""
    return after_call(
        MODEL, lambda model: model.layers[9].write.P_F.lift.register_hook(torch.zeros_like)
    )


@entry("thretnet.model.causal")
def mass_sees_the_future() -> Operations:
    """A row's largest score mass divides all of its reads."""
    return mutate(Kernels, score_mass=lambda self, s: RIGHT.score_mass(s).amax(-2, keepdim=True))


@entry("thretnet.model.parallel", slow=True)
def visibility_of_any_row() -> Operations:
    """A bank is visible in every row if any row has written it."""

    def visible(self: Layer, branch: str, banks: Banks) -> Tensor:
        own = Layer.visible(self, branch, banks)
        return own | own.any(0)

    return mutate(Layer, visible=visible)


@entry("thretnet.model.cuts")
def cuts_end_early() -> Operations:
    """Running by cuts stops after 14 of them."""
    return mutate(Rows, cuts=lambda self: Rows.cuts(self)[:-1])


@entry("thretnet.model.geometry")
def geometry_ignored() -> Operations:
    """The config's number of heads is not looked at."""
    return wrap(MODEL, lambda c: c.run(config={**c.config, "heads": 8}))


@entry("thretnet.model.parallel", slow=True)
def stated_vocabulary_shocks_scale_first() -> Operations:
    """The two vocabulary shocks scale and then add, as an affine layer does."""

    def shock(self: ThRetNetLM, site: Group, branch: str, x: Tensor) -> Tensor:
        own = site[BRANCHES[branch].phase]
        return x * (1 + own.scale) + own.offset

    return mutate(ThRetNetLM, shock=shock)
