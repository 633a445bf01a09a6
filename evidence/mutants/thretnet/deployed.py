"""Faults that are right on toy inputs, and wrong at real sizes or in a server's use."""

from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from evidence.catalog import Operations, entry
from evidence.mutants.tools import mutate, with_gradient
from seqconform.impls.reference.thretnet import Bank, Kernels, ThRetNetLM, ThRetNetState
from seqconform.spec.thretnet.operations import REDUCTION
from seqconform.spec.thretnet.regions import MAX_CONSUMED_EORS

Continued = tuple[Tensor, ThRetNetState]


@entry("thretnet.model.sizes", slow=True)
def decay_factored_with_a_clamped_exponent() -> Operations:
    """γ^(t−j) is exp(a_j − a_t) with a capped at 80, so head 0 stops decaying at token 2,520."""

    def parallel_retention(self: Kernels, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        wide = torch.promote_types(q.dtype, torch.float32)
        q, k, v = (x.to(wide) for x in (q, k, v))
        time = torch.arange(q.shape[2], device=q.device)
        rates = -torch.tensor(self.decays, dtype=torch.float64, device=q.device).log()
        growth = (rates[:, None] * time).clamp(max=80).exp().to(wide)
        reads = []
        for start in range(0, len(time), 64):
            end = start + 64
            mask = (growth[:, None, :end] / growth[:, start:end, None]).tril(start)
            scores = self.scores(q[:, :, start:end], k[:, :, :end], self.normalised(mask))
            reads.append(scores @ v[:, :, :end] / self.score_mass(scores))
        return torch.cat(reads, 2)

    return mutate(Kernels, parallel_retention=parallel_retention)


@entry("thretnet.model.sizes", slow=True)
def bank_keeps_a_regions_last_640_tokens() -> Operations:
    """A finished bank leaves out tokens older than 640, where only the fast heads have faded."""

    def parallel_bank(self: Kernels, k: Tensor, v: Tensor, *, valid: Tensor) -> Bank:
        age = valid.sum(1, keepdim=True) - 1 - torch.arange(k.shape[2], device=k.device)
        return Kernels.parallel_bank(self, k * (age < 640)[:, None, :, None], v, valid=valid)

    return mutate(Kernels, parallel_bank=parallel_bank)


@entry("thretnet.model.gradient", slow=True)
def class_scores_normalised_per_warp() -> Operations:
    """The class scores get unit length in each run of 32 classes, not over all of them."""

    def class_coefficients(self: Kernels, x: Tensor, classifier: Tensor) -> Tensor:
        runs = classifier.split(32)
        return torch.cat([Kernels.class_coefficients(self, x, run) for run in runs], -1)

    return mutate(Kernels, class_coefficients=class_coefficients)


@entry("thretnet.model.sizes", slow=True)
def decode_microbatches_read_the_first_ones_banks() -> Operations:
    """A step runs 24 rows at a time, and every such group reads the first one's frozen banks."""

    def frozen_read(self: Kernels, q: Tensor, state: Tensor) -> Tensor:
        if q.shape[2] == 1:
            state = state[torch.arange(len(state), device=state.device) % 24]
        return Kernels.frozen_read(self, q, state)

    return mutate(Kernels, frozen_read=frozen_read)


@entry("thretnet.serving.requests", slow=True)
def steps_read_the_latest_prefills_prompt_banks() -> Operations:
    """`prefill` binds its prompt banks for decoding, and a step of an earlier request uses them."""

    def prefill(self: ThRetNetLM, tokens: Tensor) -> Continued:
        logits, state = ThRetNetLM.prefill(self, tokens)
        if state.eors.all():  # every prompt has ended, so its banks are constants
            bound = {
                name: Bank(*(x.detach() for x in state.banks[name])) for name in ("P_R", "P_F")
            }
            vars(self).setdefault("bound", {})[len(tokens)] = bound
            vars(self).setdefault("decoding", WeakTensorKeyDictionary())[state.clock] = True
        return logits, state

    def forward(self: ThRetNetLM, tokens: Tensor) -> Tensor:
        return ThRetNetLM.prefill(self, tokens)[0]

    def step(self: ThRetNetLM, tokens: Tensor, state: ThRetNetState) -> Continued:
        self.check_state(state)
        decoding = vars(self).get("decoding", {})
        if state.clock not in decoding:
            return ThRetNetLM.step(self, tokens, state)
        banks = {**state.banks, **vars(self)["bound"][len(state.clock)]}
        logits, after = ThRetNetLM.step(self, tokens, state._replace(banks=banks))
        decoding[after.clock] = True
        return logits, after

    return mutate(ThRetNetLM, prefill=prefill, forward=forward, step=step)


@entry("thretnet.serving.requests", slow=True)
def one_token_prefill_writes_one_prompt_bank() -> Operations:
    """A prefill of one token takes a path for one branch, which leaves P_F empty."""

    def prefill(self: ThRetNetLM, tokens: Tensor) -> Continued:
        logits, state = ThRetNetLM.prefill(self, tokens)
        if tokens.shape[1] == 1:
            empty = self.init_state(len(tokens)).banks["P_F"]
            state = state._replace(banks={**state.banks, "P_F": empty})
        return logits, state

    return mutate(ThRetNetLM, prefill=prefill)


@entry("thretnet.model.extend", slow=True)
def piece_after_steps_starts_from_the_hosts_clock() -> Operations:
    """Steps advance only the device's clock, and a longer piece starts from the host's copy."""

    def step(self: ThRetNetLM, tokens: Tensor, state: ThRetNetState) -> Continued:
        logits, after = ThRetNetLM.step(self, tokens, state)
        host = vars(self).setdefault("host_clocks", WeakTensorKeyDictionary())
        host[after.clock] = host.get(state.clock, state.clock).clone()
        return logits, after

    def extend(self: ThRetNetLM, tokens: Tensor, state: ThRetNetState) -> Continued:
        self.check_state(state)
        if tokens.shape[-1] > 1:
            host = vars(self).get("host_clocks", {})
            state = state._replace(clock=host.get(state.clock, state.clock))
        return ThRetNetLM.extend(self, tokens, state)

    return mutate(ThRetNetLM, step=step, extend=extend)


@entry("thretnet.serving.padded", slow=True)
def pads_that_hold_the_eor_id_end_a_region() -> Operations:
    """`extend_padded` counts EORs for the next call without the mask, so EOR pads count too."""

    def extend_padded(self: ThRetNetLM, tokens: Tensor, mask: Tensor, state: Any) -> Continued:
        logits, after = ThRetNetLM.extend_padded(self, tokens, mask, state)
        eors = state.eors + (tokens == self.config.eor).sum(1)
        return logits, after._replace(eors=eors.clamp(max=MAX_CONSUMED_EORS))

    return mutate(ThRetNetLM, extend_padded=extend_padded)


@entry("thretnet.serving.updates", slow=True)
def cached_prompt_outlives_a_weight_update() -> Operations:
    """Prefills of 20 tokens or more are cached by their tokens, and new weights evict nothing."""

    def prefill(self: ThRetNetLM, tokens: Tensor) -> Continued:
        if torch.is_grad_enabled() or tokens.shape[-1] < 20:
            return ThRetNetLM.prefill(self, tokens)
        prompts, key = vars(self).setdefault("prompts", {}), tuple(map(tuple, tokens.tolist()))
        if key not in prompts:
            prompts[key] = ThRetNetLM.prefill(self, tokens)
        logits, state = prompts[key]
        return logits.clone(), state

    return mutate(ThRetNetLM, prefill=prefill)


@entry("thretnet.reduction.gradient", slow=True)
def reduction_backward_takes_any_broadcast_for_a_scalar() -> Operations:
    """An incoming gradient that is expanded along any axis is read as one number."""

    def as_read(gradient: Tensor) -> Tensor:
        axes = zip(gradient.shape, gradient.stride(), strict=True)
        if any(size > 1 and stride == 0 for size, stride in axes):
            return gradient[(0,) * gradient.ndim].expand_as(gradient)
        return gradient

    def reduction(self: Kernels, x: Tensor, delta: Tensor) -> Tensor:
        return with_gradient(Kernels.reduction(self, x, delta), as_read)

    return mutate(Kernels, REDUCTION, reduction=reduction)


@entry("thretnet.model.gradient", slow=True)
def embedding_gradient_counts_repeats_in_a_byte() -> Operations:
    """The embedding's backward pass counts each id in a byte, so 256 repeats wrap round to none."""

    def embed(self: ThRetNetLM, branch: str, tokens: Tensor, positions: Tensor) -> Tensor:
        e = self.embedding.weight[tokens]
        if e.requires_grad:
            ids, order = tokens.flatten().long().sort(stable=True)
            rank = torch.arange(len(ids), device=ids.device) - torch.searchsorted(ids, ids)
            summed = (rank < ids.bincount()[ids] % 256)[order.argsort()].view(tokens.shape)
            e = torch.where(summed[..., None], e, e.detach())
        return e + self.class_vector(branch, self.shock(self.vocab_in, branch, e), positions)

    return mutate(ThRetNetLM, embed=embed)
