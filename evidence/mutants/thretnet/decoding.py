"""Faults in states, steps and generation."""

from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from evidence.catalog import Operations, entry
from evidence.mutants.thretnet import RIGHT
from evidence.mutants.thretnet.shared import Advanced
from evidence.mutants.tools import mutate
from seqconform.impls.reference.thretnet import Bank, Kernels, ThRetNetLM, ThRetNetState
from seqconform.impls.reference.thretnet.retention import DECAYS
from seqconform.impls.reference.thretnet.rows import Rows


def _recurrently(model: ThRetNetLM, tokens: Tensor) -> Advanced:
    return model.extend(tokens, model.init_state(len(tokens)))


@entry(
    "thretnet.model.recurrent",
    "thretnet.serving.requests",
    "thretnet.serving.long-decode",
    "thretnet.serving.prefixes",
    "thretnet.serving.select",
)
def steps_at_position_zero() -> Operations:
    """Every call's positions start at 0."""
    return mutate(Rows, positions=lambda self, r, clock: Rows.positions(self, r, 0 * clock))


@entry("thretnet.model.recurrent")
def idle_rows_decay() -> Operations:
    """A bank goes on fading in rows that have left its region while others write it."""

    def hold(self: Kernels, bank: Bank, written: Bank, valid: Tensor) -> Bank:
        faded = bank.state * torch.tensor(DECAYS)[:, None, None]
        return RIGHT.hold(Bank(faded, bank.count), written, valid)

    return mutate(Kernels, hold=hold)


@entry("thretnet.model.recurrent", slow=True)
def step_count_saturates() -> Operations:
    """In steps, a bank's count stops at 32."""

    def write(self: Kernels, bank: Bank, k: Tensor, v: Tensor) -> Bank:
        return RIGHT.write(Bank(bank.state, bank.count.clamp(max=32)), k, v)

    return mutate(Kernels, write=write)


@entry("thretnet.model.cached")
def prefill_counts_without_decay() -> Operations:
    """Prefill leaves each bank's count as the plain number of its tokens."""

    def parallel_bank(self: Kernels, k: Tensor, v: Tensor, valid: Tensor) -> Bank:
        state, count = RIGHT.parallel_bank(k, v, valid=valid)
        return Bank(state, valid.sum(1, keepdim=True).to(count).expand_as(count))

    return mutate(Kernels, parallel_bank=parallel_bank)


@entry("thretnet.model.cached", slow=True)
def cache_seeded_recurrently() -> Operations:
    """Prefill returns the parallel logits with the recurrent form's banks."""

    def prefill(self: ThRetNetLM, tokens: Tensor) -> Advanced:
        return ThRetNetLM.prefill(self, tokens)[0], _recurrently(self, tokens)[1]

    return mutate(ThRetNetLM, prefill=prefill)


@entry("thretnet.model.prefill")
def prefill_is_recurrent() -> Operations:
    """Prefill takes the recurrent path."""
    return mutate(ThRetNetLM, prefill=_recurrently, forward=ThRetNetLM.forward_by_regions)


@entry("thretnet.model.distinct-forms")
def one_form_for_all() -> Operations:
    """The model has no score mass, so its three observations are the same."""
    return mutate(Kernels, mass_range=(1.0, 1.0))


@entry("thretnet.model.extend", slow=True)
def extend_takes_parallel_path() -> Operations:
    """From an empty state, `extend` is `prefill`."""

    def extend(self: ThRetNetLM, tokens: Tensor, state: ThRetNetState) -> Advanced:
        fresh = tokens.shape[1] > 1 and not state.clock.any()
        if not fresh:
            return ThRetNetLM.extend(self, tokens, state)
        return self.read_prompts(tokens, state)

    return mutate(ThRetNetLM, extend=extend)


@entry("thretnet.model.requests")
def clock_kept_in_the_model() -> Operations:
    """All requests share the clock of the latest call."""

    def extend(self: Any, tokens: Tensor, state: ThRetNetState) -> Advanced:
        if state.clock.any():
            state = state._replace(clock=torch.full_like(state.clock, getattr(self, "now", 0)))
        self.now = int(state.clock[0]) + tokens.shape[1]
        return ThRetNetLM.extend(self, tokens, state)

    return mutate(ThRetNetLM, extend=extend)


@entry("thretnet.model.state-reuse")
def step_advances_old_clock() -> Operations:
    """A step returns a new state, but also moves the old one's clock."""

    def step(self: ThRetNetLM, tokens: Tensor, state: ThRetNetState) -> Advanced:
        results = ThRetNetLM.step(self, tokens, state)
        state.clock.add_(state.clock > 0)
        return results

    return mutate(ThRetNetLM, step=step)


@entry("thretnet.model.extend")
def extend_counts_one_eor() -> Operations:
    """A call of several tokens counts at most one EOR into the state."""

    def extend(self: ThRetNetLM, tokens: Tensor, state: ThRetNetState) -> Advanced:
        logits, after = ThRetNetLM.extend(self, tokens, state)
        return logits, after._replace(eors=after.eors.minimum(state.eors + 1))

    return mutate(ThRetNetLM, extend=extend)


@entry("thretnet.model.third-eor")
def step_accepts_third_eor() -> Operations:
    """A step does not check for a third EOR."""
    return mutate(
        Rows, check=lambda self, eors: Rows.check(self, eors) if eors.shape[1] > 1 else None
    )


@entry("thretnet.model.final-eor")
def generation_stops_at_any_eor() -> Operations:
    """Generation ends at the first EOR that it emits."""
    return mutate(ThRetNetLM, ends=lambda self, chosen, state: chosen[:, 0] == self.config.eor)


@entry("thretnet.model.generate")
def one_finished_row_stops_all() -> Operations:
    """Generation ends for the batch when any row emits its final EOR."""
    return mutate(ThRetNetLM, ends=lambda *given: (ends := ThRetNetLM.ends(*given)) | ends.any())


@entry("thretnet.model.generate")
def finished_rows_keep_time() -> Operations:
    """A finished row's clock runs on while other rows generate."""

    def step_live(self: ThRetNetLM, tokens: Tensor, state: ThRetNetState, live: Tensor) -> Advanced:
        logits, after = ThRetNetLM.step_live(self, tokens, state, live)
        return logits, after._replace(clock=state.clock + 1)

    return mutate(ThRetNetLM, step_live=step_live)


@entry("thretnet.model.generate")
def last_token_not_consumed() -> Operations:
    """At the limit, the returned state lacks the last token."""

    def generate(self: ThRetNetLM, tokens: Tensor, limit: int) -> tuple[Any, ThRetNetState]:
        short = ThRetNetLM.generate_rows(self, tokens, max(limit - 1, 0))
        return ThRetNetLM.generate_rows(self, tokens, limit)[0], short[1]

    return mutate(ThRetNetLM, generate_rows=generate)


@entry("thretnet.model.recurrent", slow=True)
def stated_step_reads_before_writing() -> Operations:
    """In the recurrent form, a token reads its bank before its own write."""

    def recurrent_retention(
        self: Kernels, q: Tensor, k: Tensor, v: Tensor, state: Tensor, count: Tensor, **options: Any
    ) -> tuple[Tensor, Tensor, Tensor]:
        # Query t + 1 takes the place of query t, and so meets the state that token t left.
        reads, last, total = Kernels.recurrent_retention(
            self, q.roll(-1, 2), k, v, state, count, **options
        )
        return torch.cat([self.frozen_read(q[:, :, :1], state), reads[:, :, :-1]], 2), last, total

    return mutate(Kernels, recurrent_retention=recurrent_retention)


@entry("thretnet.model.extend", slow=True)
def piece_after_steps_starts_from_the_hosts_clock() -> Operations:
    """Steps advance only the device's clock, and a longer piece starts from the host's copy."""

    def step(self: ThRetNetLM, tokens: Tensor, state: ThRetNetState) -> Advanced:
        logits, after = ThRetNetLM.step(self, tokens, state)
        host = vars(self).setdefault("host_clocks", WeakTensorKeyDictionary())
        host[after.clock] = host.get(state.clock, state.clock).clone()
        return logits, after

    def extend(self: ThRetNetLM, tokens: Tensor, state: ThRetNetState) -> Advanced:
        self.check_state(state)
        if tokens.shape[-1] > 1:
            host = vars(self).get("host_clocks", {})
            state = state._replace(clock=host.get(state.clock, state.clock))
        return ThRetNetLM.extend(self, tokens, state)

    return mutate(ThRetNetLM, step=step, extend=extend)
