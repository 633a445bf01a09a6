"""The Prizma-Seq language model."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, NamedTuple, Self

from torch import Tensor, nn

from seqconform.impls.batches import check_rows, take_rows
from seqconform.impls.checkpoint import CheckpointError
from seqconform.impls.language_model import LanguageModel, check_count, check_tokens
from seqconform.impls.packing import LEVEL, Packing, Position, Start, furthest, of_rows
from seqconform.impls.reference.layers import RMSNorm
from seqconform.impls.reference.prizma.block import BlockState, PrizmaBlock
from seqconform.impls.reference.prizma.features import Rotation, rotation
from seqconform.impls.reference.prizma.kernels import Kernels
from seqconform.spec.prizma.config import INIT_STD, RMS_EPSILON, PrizmaConfig
from seqconform.spec.prizma.weights import weight_layout


class PrizmaState(NamedTuple):
    """An immutable value: any number of continuations may start from one state."""

    blocks: tuple[BlockState, ...]
    position: Position  # tokens consumed so far: one number, or a tuple if the rows differ
    remaining: tuple[int, ...] = ()  # see `with_remaining`

    def continued(self, blocks: Iterable[BlockState], length: int, packing: Packing | None) -> Self:
        """The state after a call of `length` columns, which left `blocks`."""
        if packing is None:
            return type(self)(tuple(blocks), furthest(self.position) + length)
        longest = furthest(packing.after)
        trimmed = tuple(block.trimmed(longest) for block in blocks)
        return type(self)(trimmed, packing.after, packing.remaining)


class PrizmaLM(LanguageModel[PrizmaConfig, PrizmaState]):
    """`forward`, `step` and `extend` all run the same blocks, so they agree for every option.

    A subclass changes the arithmetic by naming its own `kernels_type` or `block_type`.
    """

    architecture = "prizma"
    config_type = PrizmaConfig
    weight_layout = staticmethod(weight_layout)
    kernels_type: ClassVar[type[Kernels]] = Kernels
    block_type: ClassVar[type[PrizmaBlock]] = PrizmaBlock

    def __init__(self, config: PrizmaConfig) -> None:
        super().__init__(config)
        kernels = self.kernels_type(chunk=config.chunk, banded=config.banded_window)
        self.tok = nn.Embedding(config.vocab, config.d_model)
        self.pos = nn.Embedding(config.max_len, config.d_model) if config.learned_pos else None
        self.blocks = nn.ModuleList(
            self.block_type(config, kernels) for _ in range(config.n_layers)
        )
        self.nf = RMSNorm(config.d_model, RMS_EPSILON)
        self.head = nn.Linear(config.d_model, config.vocab, bias=False)
        self.head.weight = self.tok.weight
        self.apply(self.initialise)

    @classmethod
    def from_weights(
        cls, config: PrizmaConfig | Mapping[str, Any], weights: Mapping[str, Tensor]
    ) -> Self:
        model = super().from_weights(config, weights)
        model.check_indices()
        return model

    def check_indices(self) -> None:
        """Those of the feature map, which a fused kernel follows blindly."""
        config = self.config
        channels = config.d_h if config.feat_map == "quad2" else config.feature_rank
        for name, tensor in self.named_buffers():
            if tensor.is_floating_point():
                continue
            if outside := [index for index in tensor.tolist() if not 0 <= index < channels]:
                raise CheckpointError(
                    f"{name} holds {outside[0]}, but its channels run from 0 to {channels - 1}"
                )

    def initialise(self, module: nn.Module) -> None:
        """The convolution is left out, as in the source: it keeps torch's default."""
        if isinstance(module, nn.Linear | nn.Embedding):
            nn.init.normal_(module.weight, std=INIT_STD)
        if isinstance(module, nn.Linear) and module.bias is not None:
            nn.init.zeros_(module.bias)

    def init_state(self, batch: int) -> PrizmaState:
        check_count("batch", batch, least=1)
        return PrizmaState(tuple(block.init_state(batch) for block in self._blocks()), position=0)

    def forward(self, tokens: Tensor) -> Tensor:
        """Logits [B,T,vocab] for whole rows of tokens [B,T]."""
        check_tokens(tokens, self.config.vocab)
        return self.advance(tokens, self.init_state(tokens.shape[0]))[0]

    def extend(self, tokens: Tensor, state: PrizmaState) -> tuple[Tensor, PrizmaState]:
        self.check_state(state)
        check_tokens(tokens, self.config.vocab, batch=state.blocks[0].memory.shape[0])
        return self.advance(tokens, state)

    def select(self, state: PrizmaState, rows: Tensor) -> PrizmaState:
        self.check_own_state(state)
        check_rows(rows, len(state.blocks[0].memory))
        position = of_rows(state.position, rows)
        blocks = (BlockState(*(take_rows(it, rows) for it in block)) for block in state.blocks)
        trimmed = tuple(block.trimmed(furthest(position)) for block in blocks)
        return state._replace(blocks=trimmed, position=position)

    def advance(self, tokens: Tensor, state: PrizmaState) -> tuple[Tensor, PrizmaState]:
        """`extend` for arguments that have been checked."""
        packing = Packing.of(tokens, state.position, state.remaining)
        h, turn = self.first_stream(tokens, state, packing)
        rows, after = packing or LEVEL, []
        for block, before in zip(self.blocks, state.blocks, strict=True):
            h, remembered = block(h, before, turn, rows)
            after.append(remembered)
        return rows.unpack(self.head(self.nf(h))), state.continued(after, tokens.shape[1], packing)

    def first_stream(
        self, tokens: Tensor, state: PrizmaState, packing: Packing | None
    ) -> tuple[Tensor, Rotation | None]:
        """The embedded tokens, packed if the call is, and the rotation by their positions."""
        start = furthest(state.position) if packing is None else packing.positions
        h = self.embed(tokens if packing is None else packing.pack(tokens), start)
        return h, self.rotation(h, start)

    def embed(self, tokens: Tensor, start: Start) -> Tensor:
        if self.pos is None:
            return self.tok(tokens)
        packed = isinstance(start, Tensor)
        end = int(start.max()) + 1 if isinstance(start, Tensor) else start + tokens.shape[1]
        if end > self.config.max_len:
            raise ValueError(
                f"tokens would make the sequence {end} long, but with learned_pos the model has "
                f"only max_len={self.config.max_len} positions"
            )
        return self.tok(tokens) + self.pos.weight[start if packed else slice(start, end)]

    def rotation(self, h: Tensor, start: Start) -> Rotation | None:
        return rotation(start, h.shape[1], self.config.d_h, like=h) if self.config.rope else None

    def check_state(self, state: PrizmaState) -> None:
        if not isinstance(state, PrizmaState):
            raise TypeError(f"state must come from init_state, not be a {type(state).__name__}")
        config, first = self.config, state.blocks[0]
        found = (len(state.blocks), *first.memory.shape[1:], first.conv_history.shape[1])
        history = max(config.short_conv - 1, 0)
        if found != (config.n_layers, config.n_heads, config.d_h, config.key_width, history):
            raise ValueError("state comes from a model with another config")

    def _blocks(self) -> list[PrizmaBlock]:
        return list(self.blocks)  # type: ignore[arg-type]  # ModuleList forgets its element type
