"""Faults that need a server's order of calls: many requests, shared prefixes, long decodes."""

from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary, WeakTensorKeyDictionary

from evidence.catalog import Operations, entry
from evidence.mutants.thretnet.shared import Advanced
from evidence.mutants.tools import mutate
from seqconform.impls.reference.thretnet import Bank, ThRetNetLM, ThRetNetState


@entry("thretnet.serving.requests", slow=True)
def steps_read_the_latest_prefills_prompt_banks() -> Operations:
    """`prefill` binds its prompt banks for decoding, and a step of an earlier request uses them."""

    def prefill(self: ThRetNetLM, tokens: Tensor) -> Advanced:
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

    def step(self: ThRetNetLM, tokens: Tensor, state: ThRetNetState) -> Advanced:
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

    def prefill(self: ThRetNetLM, tokens: Tensor) -> Advanced:
        logits, state = ThRetNetLM.prefill(self, tokens)
        if tokens.shape[1] == 1:
            empty = self.init_state(len(tokens)).banks["P_F"]
            state = state._replace(banks={**state.banks, "P_F": empty})
        return logits, state

    return mutate(ThRetNetLM, prefill=prefill)


@entry("thretnet.serving.prefixes", slow=True)
def prompt_cache_hashes_both_ends() -> Operations:
    """Prompts of one length that agree in their first and last 32 tokens share a cached state."""

    def prefill(model: ThRetNetLM, tokens: Tensor) -> Advanced:
        logits, state = ThRetNetLM.prefill(model, tokens)
        if tokens.shape[1] <= 64 or logits.requires_grad:
            return logits, state
        ends = torch.cat([tokens[:, :32], tokens[:, -32:]], 1)
        key = (tokens.shape, *ends.flatten().tolist())
        return logits, state._replace(
            banks=vars(model).setdefault("prompts", {}).setdefault(key, state.banks)
        )

    return mutate(
        ThRetNetLM, prefill=prefill, forward=lambda model, ids: ThRetNetLM.prefill(model, ids)[0]
    )


_RUNS: Any = WeakIdKeyDictionary()  # by a state's clock: the steps in a row that led to it


def _counted_step(model: ThRetNetLM, tokens: Tensor, state: ThRetNetState) -> Advanced:
    logits, after = ThRetNetLM.step(model, tokens, state)
    _RUNS[after.clock] = _RUNS.get(state.clock, 0) + 1
    return logits, after


@entry("thretnet.serving.long-decode", slow=True)
def piece_reads_unsynchronised_clock() -> Operations:
    """After 8 steps a captured graph advances the clock, and a later piece misses those steps."""

    def extend(model: ThRetNetLM, tokens: Tensor, state: ThRetNetState) -> Advanced:
        if tokens.shape[1] > 1 and (captured := _RUNS.get(state.clock, 0) - 8) > 0:
            state = state._replace(clock=state.clock - captured)
        return ThRetNetLM.extend(model, tokens, state)

    return mutate(ThRetNetLM, step=_counted_step, extend=extend)


@entry("thretnet.serving.long-decode", slow=True)
def periodic_rescaling_resets_counts() -> Operations:
    """Every 512 steps the banks are rescaled against drift, which resets their counts to 1."""

    def step(model: ThRetNetLM, tokens: Tensor, state: ThRetNetState) -> Advanced:
        run = _RUNS.get(state.clock, 0)
        if run and run % 512 == 0:
            banks = {n: b._replace(count=b.count.clamp(max=1)) for n, b in state.banks.items()}
            state = state._replace(banks=banks)
        return _counted_step(model, tokens, state)

    return mutate(ThRetNetLM, step=step)


@entry("thretnet.serving.requests")
def recycled_state_keeps_finalization_bank() -> Operations:
    """After 24 requests, new states are recycled, and their bank F is not cleared."""

    def init_state(self: ThRetNetLM, batch: int) -> ThRetNetState:
        state = ThRetNetLM.init_state(self, batch)
        vars(self)["requests"] = vars(self).get("requests", 0) + 1
        if vars(self)["requests"] <= 24 or "released" not in vars(self):
            return state
        released = vars(self)["released"]
        rows = torch.arange(batch) % released.count.shape[1]
        stale = Bank(*(part[:, rows] for part in released))
        return state._replace(banks={**state.banks, "F": stale})

    def advance(self: ThRetNetLM, *arguments: Any) -> tuple[Tensor, ThRetNetState]:
        logits, state = ThRetNetLM.advance(self, *arguments)
        vars(self)["released"] = Bank(*(part.detach() for part in state.banks["F"]))
        return logits, state

    return mutate(ThRetNetLM, init_state=init_state, advance=advance)


@entry("thretnet.serving.prefixes", slow=True)
def resumed_conversation_forgets_eors() -> Operations:
    """A prompt that continues the last one of 40 tokens or more resumes without its EOR count."""

    def extend(self: ThRetNetLM, tokens: Tensor, state: ThRetNetState) -> Any:
        self.check_state(state)
        if torch.is_grad_enabled() or tokens.shape[-1] < 40 or state.clock.any():
            return ThRetNetLM.extend(self, tokens, state)
        versions = [0 if each.is_inference() else each._version for each in self.parameters()]
        seen_with, seen, first, saved = vars(self).get("last", (None, tokens, None, None))
        length = seen.shape[1]
        longer = length < tokens.shape[1] and torch.equal(tokens[:, :length], seen)
        if longer and seen_with == versions:
            resumed = saved._replace(eors=state.eors)
            rest, state = ThRetNetLM.extend(self, tokens[:, length:], resumed)
            logits = torch.cat([first, rest], 1)
        else:
            logits, state = ThRetNetLM.extend(self, tokens, state)
        vars(self)["last"] = (versions, tokens.clone(), logits.clone(), state)
        return logits, state

    return mutate(ThRetNetLM, extend=extend)
