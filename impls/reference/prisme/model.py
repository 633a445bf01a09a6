"""The PRISME language model."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor

from seqconform.impls.batches import check_rows, take_rows
from seqconform.impls.configured import reconfigured
from seqconform.impls.language_model import LanguageModel, check_count
from seqconform.impls.packing import Packing, Position, furthest, of_rows
from seqconform.impls.reference.prisme.arguments import checked_plan
from seqconform.impls.reference.prisme.backbone import Backbone
from seqconform.impls.reference.prisme.bank import Bank
from seqconform.impls.reference.prisme.catalog import STOP
from seqconform.impls.reference.prisme.controller import Controller, Decision
from seqconform.impls.reference.prisme.editor import Editor
from seqconform.impls.reference.prisme.layers import Cache, PackedCache
from seqconform.impls.reference.prisme.readout import Readout
from seqconform.impls.torch_internals import outside_the_graph
from seqconform.spec.prisme.config import BUDGET_CAP, PrismeConfig
from seqconform.spec.prisme.weights import weight_layout

_SETTINGS = ("max_budget", "cost_weight", "risk_weight")


class PrismeState(NamedTuple):
    """An immutable value: any number of continuations may start from one state."""

    layers: tuple[Cache, ...]
    bank: Cache  # stays empty at budget 0
    lengths: tuple[int, ...] = ()  # each row's tokens so far, or () if all fill the caches
    remaining: tuple[int, ...] = ()  # see `with_remaining`

    @property
    def position(self) -> Position:
        return self.lengths or self.layers[0].length

    def at(self, position: Position, remaining: tuple[int, ...] = ()) -> Self:
        """These caches, cut to the longest of rows that are at `position`."""
        *layers, bank = (cache.cut(furthest(position)) for cache in (*self.layers, self.bank))
        lengths = position if isinstance(position, tuple) else ()
        return type(self)(tuple(layers), bank, lengths, remaining)


class Trace(NamedTuple):
    """Per position and step, [B,T,8]: the action taken and its Q."""

    actions: Tensor
    values: Tensor

    @classmethod
    def idle(cls, like: Tensor) -> "Trace":
        """STOP at every step, for the positions of `like` [B,T,...]."""
        values = like.new_zeros(*like.shape[:2], BUDGET_CAP)
        return cls(torch.full_like(values, STOP, dtype=torch.int64), values)

    @property
    def edited(self) -> Tensor:
        """[B,T]: whether the position made any edit."""
        return self.actions[..., 0] != STOP

    def unpacked(self, packing: Packing) -> "Trace":
        """With STOP at the pads."""
        return Trace(packing.unpack(self.actions - STOP) + STOP, packing.unpack(self.values))


def _with_settings_per_call(method: Callable[..., Any]) -> Any:
    """`method`, which now also takes the keywords of `with_settings`."""

    @functools.wraps(method)
    def call(self: "PrismeLM", /, *arguments: Any, **options: Any) -> Any:
        settings = {name: options.pop(name) for name in _SETTINGS if name in options}
        return method(self.with_settings(**settings) if settings else self, *arguments, **options)

    # torch.compile limits the graphs of each code object, so the methods must not share one.
    call.__code__ = call.__code__.replace(co_name=method.__name__)  # type: ignore[attr-defined]
    return call


class PrismeLM(LanguageModel[PrismeConfig, PrismeState]):
    """Every method runs `advance`. A subclass changes a part by naming its own type for it."""

    architecture = "prisme"
    config_type = PrismeConfig
    weight_layout = staticmethod(weight_layout)
    backbone_type: ClassVar[type[Backbone]] = Backbone
    bank_type: ClassVar[type[Bank]] = Bank
    editor_type: ClassVar[type[Editor]] = Editor
    controller_type: ClassVar[type[Controller]] = Controller
    readout_type: ClassVar[type[Readout]] = Readout
    _others_edit = False
    _last_traces: list[Trace] | None = None  # for `generate`: of each call's last real tokens

    def __init__(self, config: PrismeConfig) -> None:
        super().__init__(config)
        self.backbone = self.backbone_type(config)
        self.bank = self.bank_type(config)
        self.editor = self.editor_type(config)
        self.controller = self.controller_type(config)
        self.readout = self.readout_type(config)

    @property
    def keeps_bank(self) -> bool:
        """A call at budget 0 fills it too, if a later call on the same state may edit."""
        return self.config.max_budget > 0 or self._others_edit

    def with_settings(
        self,
        *,
        max_budget: int | None = None,
        cost_weight: float | None = None,
        risk_weight: float | None = None,
    ) -> Self:
        """This model, on the very same parameters, with another budget, λ or κ."""
        given = zip(_SETTINGS, (max_budget, cost_weight, risk_weight), strict=True)
        changes = {name: value for name, value in given if value is not None}
        config = type(self.config).model_validate(vars(self.config) | changes)
        twin = reconfigured(self, config, shared=[self.backbone])
        twin._others_edit = self.keeps_bank
        return twin

    step = _with_settings_per_call(LanguageModel.step)
    extend_padded = _with_settings_per_call(LanguageModel.extend_padded)
    prefill = _with_settings_per_call(LanguageModel.prefill)

    @_with_settings_per_call
    def generate(
        self, tokens: Tensor, new_tokens: int, *, return_trace: bool = False, **options: Any
    ) -> Any:
        """With `return_trace`, the tokens are followed by the `Trace` [B,new,8] of the positions
        that chose the new ones, and then by any state. A row that has ended shows STOP.
        """
        if not return_trace:
            return super().generate(tokens, new_tokens, **options)
        twin, traces = self.with_settings(), list[Trace]()
        twin._last_traces = traces  # the twin is this call's own, so no other call adds to them
        result = super(PrismeLM, twin).generate(tokens, new_tokens, **options)
        rows, *state = result if options.get("return_state") else [result]
        parts = (torch.stack(part, 1)[:, :new_tokens] for part in zip(*traces, strict=True))
        return rows, Trace(*parts), *state

    def init_state(self, batch: int) -> PrismeState:
        check_count("batch", batch, least=1)
        bank = Cache.empty(batch, self.config.workspace_width, like=self.bank.norm.weight)
        return PrismeState(self.backbone.empty_caches(batch), bank)

    @_with_settings_per_call
    def forward(self, tokens: Tensor, actions: Tensor | None = None) -> Any:
        """Logits [B,T,vocab] for whole rows of tokens [B,T].

        Given `actions` [B,T,steps], it makes those edits in place of the controller's, and also
        returns the controller's heads [B,T,max_budget,24,4] before each step, with gradients.
        """
        if actions is None:
            return self.forward_traced(tokens)[0]
        self.backbone.check(tokens)
        return self.follow(tokens, checked_plan(actions, tokens, self.config.max_budget))

    def follow(self, tokens: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """`forward` on checked tokens and actions [B,T,max_budget]."""
        hidden, _ = self.backbone.advance(tokens, self.backbone.empty_caches(tokens.shape[0]))
        hidden, heads = outside_the_graph(self.apply_edits, hidden, actions)
        return self.backbone.head(hidden), heads

    def apply_edits(self, hidden: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """The corrected H, and the controller's heads before each step."""
        keys, values, summary, initial = self.bank(hidden)
        slots, positions, heads = initial, self.positions(summary, Cache(keys, values)), []
        for step in self.steps():
            heads.append(self.controller(summary, slots, positions, step).heads)
            slots = self.editor(slots, keys, values, actions[..., step], step)
        trace = Trace.idle(hidden)._replace(actions=actions)
        hidden = self.corrected(hidden, self.readout(summary, initial, slots), trace)
        return hidden, torch.stack(heads, 2)

    @_with_settings_per_call
    def forward_traced(self, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The logits, and per position and step [B,T,8] the action taken and its Q."""
        self.backbone.check(tokens)
        logits, trace, _ = self.advance(tokens, self.init_state(tokens.shape[0]))
        return logits, *trace

    @_with_settings_per_call
    def extend(self, tokens: Tensor, state: PrismeState) -> tuple[Tensor, PrismeState]:
        logits, _, _, state = self.extend_traced(tokens, state)
        return logits, state

    @_with_settings_per_call
    def extend_traced(
        self, tokens: Tensor, state: PrismeState
    ) -> tuple[Tensor, Tensor, Tensor, PrismeState]:
        """`extend`, with the trace of `forward_traced` before the state."""
        self.check_state(state)
        self.backbone.check(tokens, batch=state.bank.keys.shape[0])
        logits, trace, after = self.advance(tokens, state)
        if self._last_traces is not None:
            last = [count - 1 for count in state.remaining] or [-1]
            self._last_traces.append(Trace(*(part[range(len(tokens)), last] for part in trace)))
        return logits, *trace, after

    def select(self, state: PrismeState, rows: Tensor) -> PrismeState:
        """Plain caches, which share no memory with a cache that grows in place."""
        self.check_own_state(state)
        check_rows(rows, len(state.bank.keys))
        state = state.at(of_rows(state.position, rows))
        *layers, bank = (
            Cache(take_rows(cache.keys, rows), take_rows(cache.values, rows))
            for cache in (*state.layers, state.bank)
        )
        return state._replace(layers=tuple(layers), bank=bank)

    def advance(self, tokens: Tensor, state: PrismeState) -> tuple[Tensor, Trace, PrismeState]:
        """Consume tokens [B,T] that have been checked."""
        packing = Packing.of(tokens, state.position, state.remaining)
        if packing is None:
            return self.run(tokens, state)
        *layers, bank = (
            PackedCache(c.keys, c.values, packing) for c in (*state.layers, state.bank)
        )
        logits, trace, after = self.run(packing.pack(tokens), PrismeState(tuple(layers), bank))
        after = after.at(packing.after, packing.remaining)
        return packing.unpack(logits), trace.unpacked(packing), after

    def run(self, tokens: Tensor, state: PrismeState) -> tuple[Tensor, Trace, PrismeState]:
        """The model itself, on level rows or on packed ones."""
        hidden, layers = self.backbone.advance(tokens, state.layers)
        if not self.keeps_bank:
            return self.backbone.head(hidden), Trace.idle(hidden), PrismeState(layers, state.bank)
        # A graph would hold every step at every position, and take minutes to compile.
        hidden, trace, bank = outside_the_graph(self.workspace, hidden, state.bank)
        return self.backbone.head(hidden), trace, PrismeState(layers, bank)

    def workspace(self, hidden: Tensor, bank: Cache) -> tuple[Tensor, Trace, Cache]:
        """Everything between the backbone's H [B,T,d] and its head."""
        keys, values, summary, initial = self.bank(hidden)
        bank = bank.extended(keys, values)
        final, trace = self.deliberate(summary, initial, bank)
        return self.corrected(hidden, self.readout(summary, initial, final), trace), trace, bank

    def deliberate(self, summary: Tensor, slots: Tensor, bank: Cache) -> tuple[Tensor, Trace]:
        """Edit until every position has stopped or spent its budget."""
        trace = Trace.idle(summary)
        positions = self.positions(summary, bank)
        stopped = torch.zeros_like(trace.edited)
        packed = {"packing": bank.packing} if isinstance(bank, PackedCache) else {}
        for step in self.steps():
            with torch.no_grad():  # the choice is a constant
                decision = self.controller(summary, slots, positions, step)
            actions = self.next_actions(decision, stopped)
            stopped = actions == STOP
            if not torch.compiler.is_compiling() and stopped.all():  # a trace runs every step
                break
            trace.actions[..., step] = actions
            trace.values[..., step] = decision.values.gather(-1, actions[..., None])[..., 0]
            slots = self.editor(slots, bank.keys, bank.values, actions, step, **packed)
        return slots, trace

    def positions(self, summary: Tensor, bank: Cache) -> Tensor:
        if isinstance(bank, PackedCache):
            return bank.packing.positions
        return torch.arange(bank.length - summary.shape[1], bank.length, device=summary.device)

    def steps(self) -> range:
        return range(self.config.max_budget)

    def next_actions(self, decision: Decision, stopped: Tensor) -> Tensor:
        """STOP is absorbing."""
        return decision.actions.masked_fill(stopped, STOP)

    def corrected(self, hidden: Tensor, correction: Tensor, trace: Trace) -> Tensor:
        return torch.where(trace.edited[..., None], hidden + correction, hidden)

    def check_state(self, state: PrismeState) -> None:
        if not isinstance(state, PrismeState):
            raise TypeError(f"state must come from init_state, not be a {type(state).__name__}")
        config, keys = self.config, state.layers[0].keys
        found = (len(state.layers), keys.shape[2], *state.bank.keys.shape[1:])
        banked = keys.shape[1] if self.keeps_bank else 0
        kv_width = config.n_kv_heads * config.head_dim
        if found != (config.n_layers, kv_width, banked, config.workspace_width):
            raise ValueError("state comes from a model with another config")
        if furthest(state.position) != keys.shape[1]:
            raise ValueError(f"state has lengths {state.lengths}, but caches of {keys.shape[1]}")
