"""Faults of one option, or of two options together."""

from collections.abc import Callable
from typing import Any, get_args

import torch
from torch import Tensor

from evidence.catalog import Operations, entry
from evidence.mutants.tools import Call, after_call, after_init, mutate, with_config, wrap
from evidence.variants.prizma.readings import step_in_mode
from seqconform.impls.reference.prizma import Kernels, PrizmaBlock, PrizmaLM
from seqconform.impls.reference.prizma.features import Rotation, rotate, rotation
from seqconform.spec.prizma.config import FeatureMap, PrizmaConfig
from seqconform.spec.prizma.operations import MODEL


def _when(applies: Callable[[PrizmaConfig], object], **changes: Any) -> Operations:
    def adjust(block: PrizmaBlock) -> None:
        vars(block)["config"] = block.config.model_copy(
            update=changes if applies(block.config) else {}
        )

    return mutate(after_init(PrizmaBlock, adjust))


def _random_gate(draw: Callable[[PrizmaBlock, Tensor], Tensor]) -> Operations:
    """`draw` gets the right random gate [B,H,T], and gives the one to use."""

    def write_gate(block: PrizmaBlock, x: Tensor) -> Tensor:
        gate = PrizmaBlock.write_gate(block, x)
        return draw(block, gate) if block.config.precision_gate == "random" else gate

    return mutate(PrizmaBlock, write_gate=write_gate)


@entry("prizma.model.output", slow=True)
def surprise_ignores_erase_gate() -> Operations:
    """With the surprise gate, the decoupled erase gate is the write gate."""
    return mutate(
        Kernels,
        surprise_scan=lambda kernels, q, k, v, beta, _, *rest: Kernels.surprise_scan(
            kernels, q, k, v, beta, beta, *rest
        ),
    )


@entry("prizma.model.output")
def surprise_overrides_additive() -> Operations:
    """With the surprise gate, additive mode erases."""
    return _when(lambda config: config.surprise_gate and config.n_delta == 1, write_mode="delta")


@entry("prizma.model.output")
def product_overrides_additive() -> Operations:
    """With several writes per token, additive mode erases."""
    return _when(lambda config: config.n_delta > 1, write_mode="delta")


@entry("prizma.model.output")
def product_ignores_uniform_gate() -> Operations:
    """With several writes per token, the first write's gate always comes from the token."""
    return _when(
        lambda config: config.n_delta > 1 and config.precision_gate == "uniform",
        precision_gate="input",
    )


@entry("prizma.model.output")
def fixed_query_needs_memory() -> Operations:
    """Without the memory, the window falls back from the fixed query to the token's own."""
    return _when(lambda config: not config.use_workspace, route_readout=True)


@entry("prizma.model.output")
def fixed_query_rotated() -> Operations:
    """With rotary positions, the fixed query is rotated too."""

    def project(block: PrizmaBlock, x: Tensor, turn: Rotation | None) -> tuple[Tensor, ...]:
        q, k, v = PrizmaBlock.project(block, x, turn)
        return q if turn is None or block.config.route_readout else rotate(q, turn), k, v

    return mutate(PrizmaBlock, project=project)


@entry("prizma.model.output")
def extra_keys_rotated() -> Operations:
    """With rotary positions, the keys of DeltaProduct's extra writes are rotated too."""

    def sub_steps(block: PrizmaBlock, x: Tensor, *first: Tensor) -> tuple[Tensor, ...]:
        k, v, beta = PrizmaBlock.sub_steps(block, x, *first)
        if block.config.rope:
            turn = rotation(0, x.shape[1], block.config.d_h, like=x)
            extras = rotate(k[:, :, :, 1:].transpose(2, 3), turn).transpose(2, 3)
            k = torch.cat([k[:, :, :, :1], extras], dim=3)
        return k, v, beta

    return mutate(PrizmaBlock, sub_steps=sub_steps)


@entry("prizma.model.product-overrides")
def product_applies_surprise() -> Operations:
    """With several writes per token, the surprise gate takes effect as its constant."""

    def sub_steps(block: PrizmaBlock, *given: Tensor) -> tuple[Tensor, ...]:
        k, v, beta = PrizmaBlock.sub_steps(block, *given)
        gain = block.kernels.surprise_gain(torch.tensor(float(block.config.surprise_gate)))
        return k, v, gain * beta

    return mutate(PrizmaBlock, sub_steps=sub_steps)


@entry("prizma.model.output")
def additive_applies_surprise() -> Operations:
    """In additive mode, the surprise gate scales the write by the value's length."""

    def recall(block: PrizmaBlock, x: Tensor, q: Tensor, k: Tensor, v: Tensor, *others: Any) -> Any:
        if block.config.write_mode == "additive" and block.config.surprise_gate:
            v = v * block.kernels.error_gain(v)[..., None]
        return PrizmaBlock.recall(block, x, q, k, v, *others)

    return mutate(PrizmaBlock, recall=recall)


@entry("prizma.model.random-gate")
def random_gate_uncapped() -> Operations:
    """The random write gate runs up to 1, whatever `beta_cap` is."""
    return _random_gate(lambda _, gate: torch.rand_like(gate))


@entry("prizma.model.random-gate")
def random_gate_is_its_mean() -> Operations:
    """The random write gate is half of `beta_cap`, always."""
    return _random_gate(lambda block, gate: torch.full_like(gate, block.config.beta_cap / 2))


@entry("prizma.model.random-gate")
def random_gate_once_per_call() -> Operations:
    """All tokens of a call get the same random write gate."""
    return _random_gate(lambda _, gate: gate[..., :1].expand_as(gate))


@entry("prizma.model.random-surprise")
def random_surprise_is_constant() -> Operations:
    """The model runs the constant surprise when asked for the random one."""
    return _when(lambda config: config.surprise_mode == "random", surprise_mode="constant")


@entry("prizma.model.misspelt-config")
def bad_config_accepted() -> Operations:
    """A misspelt mode or a window of 0 is accepted, and behaves as the default."""

    def build(c: Call) -> Any:
        fine = {
            "write_mode": c.config["write_mode"] == "additive",
            "precision_gate": c.config["precision_gate"] in ("uniform", "random"),
            "window": c.config["window"] != 0,
        }
        return c.run(config={name: x for name, x in c.config.items() if fine.get(name, True)})

    return wrap(MODEL, build)


@entry("prizma.model.invalid-config")
def unknown_feature_map_accepted() -> Operations:
    """An unknown feature map is taken for none."""

    def build(c: Call) -> Any:
        known = c.config["feat_map"] in get_args(FeatureMap)
        return c.run(config=c.config if known else c.config | {"feat_map": "none"})

    return wrap(MODEL, build)


@entry("prizma.model.output")
def extra_writes_share_a_gate() -> Operations:
    """DeltaProduct's third and later writes take the second one's gate."""

    def change(model: Any) -> None:
        for block in model.blocks:
            for gate in block.W_beta_extra[1:]:
                gate.load_state_dict(block.W_beta_extra[0].state_dict())

    return after_call(MODEL, change)


@entry("prizma.model.sizes")
def gate_cap_at_most_one() -> Operations:
    """A `beta_cap` above 1, which lets a write overshoot, is taken as 1."""
    return mutate(with_config(PrizmaBlock, beta_cap=lambda it: min(it.beta_cap, 1.0)))


@entry("prizma.model.step-random-surprise")
def step_random_surprise_is_constant() -> Operations:
    """In the random mode `step` uses the constant gain: neither `forward`'s nor the source's."""
    return mutate(PrizmaLM, step=step_in_mode("random", "constant"))


@entry("prizma.model.step")
def step_decays_twice_with_three_gates() -> Operations:
    """With `gated`, `decoupled_gate` and `surprise_gate` together, a single token decays twice."""

    def decay(block: PrizmaBlock, x: Tensor) -> Tensor | None:
        alpha, config = PrizmaBlock.decay(block, x), block.config
        general = config.decoupled_gate and config.surprise_gate and config.n_delta == 1
        return alpha.square() if alpha is not None and general and x.shape[1] == 1 else alpha

    return mutate(PrizmaBlock, decay=decay)


@entry("prizma.model.output")
def packed_gates_alias_erase_to_decay() -> Operations:
    """With gated, decoupled_gate and a uniform write gate, erasing reads the decay's logits."""

    def erase_gate(self: PrizmaBlock, x: Tensor, beta: Tensor) -> Tensor:
        # The packed projection is one part shorter without W_beta, and the last offset is clamped.
        if self.W_e is None or self.W_alpha is None or self.config.precision_gate != "uniform":
            return PrizmaBlock.erase_gate(self, x, beta)
        return self.capped_gate(self.W_alpha(x))

    return mutate(PrizmaBlock, erase_gate=erase_gate)
