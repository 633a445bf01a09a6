"""One Prizma-Seq block: a delta-rule memory and an attention window side by side, then an MLP."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from seqconform.impls.configured import Configured
from seqconform.impls.packing import LEVEL, Layout, Packing
from seqconform.impls.reference.layers import RMSNorm, SwiGLU, widened
from seqconform.impls.reference.prizma.features import Rotation, draw_feature_buffers, rotate, unit
from seqconform.impls.reference.prizma.kernels import Kernels, Scanned
from seqconform.spec.prizma.config import INIT_STD, RMS_EPSILON, PrizmaConfig


class BlockState(NamedTuple):
    """What one block remembers. No tensor here is ever written to."""

    memory: Tensor  # [B, H, d_h, key_width], in at least float32
    keys: Tensor  # [B, H, at most window − 1, d_h], oldest first; in a shorter row, zeros
    values: Tensor  # like keys
    conv_history: Tensor  # [B, short_conv − 1, d_model]

    def trimmed(self, tokens: int) -> "BlockState":
        """Without the places in the window that no row has filled, if none has over `tokens`."""
        if (unfilled := self.keys.shape[2] - tokens) <= 0:
            return self
        keys, values = (rows[:, :, unfilled:].clone() for rows in (self.keys, self.values))
        return self._replace(keys=keys, values=values)


class PrizmaBlock(Configured[PrizmaConfig]):
    """Attribute names are those of the authors' checkpoints."""

    def __init__(self, config: PrizmaConfig, kernels: Kernels) -> None:
        super().__init__(config)
        self.kernels = kernels
        d, heads, extra_writes = config.d_model, config.n_heads, range(config.n_delta - 1)

        self.norm1 = RMSNorm(d, RMS_EPSILON)
        self.conv = nn.Conv1d(d, d, config.short_conv, groups=d) if config.short_conv else None
        self.W_qkv = nn.Linear(d, 3 * d, bias=False)
        self.W_beta = nn.Linear(d, heads)
        self.beta_logit = nn.Parameter(torch.zeros(heads))
        self.q_fixed = nn.Parameter(nn.init.normal_(torch.empty(heads, config.d_h), std=INIT_STD))
        self.W_alpha = nn.Linear(d, heads) if config.gated else None
        self.W_o = nn.Linear(d, d, bias=False)
        self.W_g = nn.Linear(d, d) if config.out_gate else None
        self.state_rms = RMSNorm(config.d_h, RMS_EPSILON) if config.state_norm else None
        self.W_e = nn.Linear(d, heads) if config.decoupled_gate else None
        self.W_kv_extra = nn.ModuleList(nn.Linear(d, 2 * d, bias=False) for _ in extra_writes)
        self.W_beta_extra = nn.ModuleList(nn.Linear(d, heads) for _ in extra_writes)
        self.norm2 = RMSNorm(d, RMS_EPSILON)
        self.mlp = SwiGLU(d, config.mlp_width)
        for name, buffer in draw_feature_buffers(config).items():
            self.register_buffer(name, buffer.to(self.q_fixed.device))

    def init_state(self, batch: int) -> BlockState:
        config, like = self.config, self.q_fixed
        heads = (batch, config.n_heads)
        return BlockState(
            memory=widened(like.new_zeros(*heads, config.d_h, config.key_width)),
            keys=like.new_zeros(*heads, 0, config.d_h),
            values=like.new_zeros(*heads, 0, config.d_h),
            conv_history=like.new_zeros(batch, max(config.short_conv - 1, 0), config.d_model),
        )

    def forward(
        self, h: Tensor, state: BlockState, rotation: Rotation | None, rows: Layout = LEVEL
    ) -> tuple[Tensor, BlockState]:
        """Continue from `state` over the residual stream h: [B,T,d], or as `rows` packs that."""
        normed = self.norm1(h)
        x, history = self.convolve(rows.unpack(normed), state.conv_history, rows)
        mixed, memory, keys, values = self.mix(x, state, rotation, rows)
        h = h + self.W_o(self.gate_output(mixed, normed))
        return h + self.mlp(self.norm2(h)), BlockState(memory, keys, values, history)

    def mix(
        self, x: Tensor, state: BlockState, rotation: Rotation | None, rows: Layout
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The sum of both reads of x [B,T,d], laid out as h; the next memory, keys and values."""
        memory, keys, values = state[:3]
        q, k, v = (rows.unpack(part, axis=2) for part in self.project(rows.pack(x), rotation))
        mixed = torch.zeros_like(v)
        if self.config.use_workspace:
            read, memory = self.recall(x, q, k, v, memory, rows)
            mixed = read if self.state_rms is None else self.state_rms(read)
        if self.config.use_window:
            attended, keys, values = self.attend(q, k, v, state, rows)
            mixed = mixed + attended
        return rows.pack(mixed.transpose(1, 2).flatten(2)), memory, keys, values

    def convolve(self, x: Tensor, history: Tensor, rows: Layout) -> tuple[Tensor, Tensor]:
        if self.conv is None:
            return x, history
        assert self.conv.bias is not None
        out, after = self.kernels.causal_conv(x, self.conv.weight, self.conv.bias, history)
        if rows.padded:
            after = rows.newest(torch.cat([history, x], dim=1)[:, None], history.shape[1])[:, 0]
        return out, after

    def split_heads(self, projected: Tensor) -> tuple[Tensor, ...]:
        """[B,T,parts·d] to `parts` tensors [B,H,T,d_h]. The parts of one head lie together."""
        by_head = projected.unflatten(-1, (self.config.n_heads, -1, self.config.d_h))
        return by_head.transpose(1, 2).unbind(3)

    def project(self, x: Tensor, rotation: Rotation | None) -> tuple[Tensor, Tensor, Tensor]:
        """Unit queries, unit keys and values, which the memory and the window share."""
        q, k, v = self.split_heads(self.W_qkv(x))
        if rotation is not None:
            q, k = rotate(q, rotation), rotate(k, rotation)
        if not self.config.route_readout:
            q = self.q_fixed[:, None].expand_as(q)
        return unit(q), unit(k), v

    def capped_gate(self, logits: Tensor) -> Tensor:
        """[B,T,H] to [B,H,T], between 0 and beta_cap."""
        return self.config.beta_cap * logits.sigmoid().mT

    def write_gate(self, x: Tensor) -> Tensor:
        batch, length, _ = x.shape
        match self.config.precision_gate:
            case "input":
                return self.capped_gate(self.W_beta(x))
            case "uniform":
                return self.capped_gate(self.beta_logit.expand(batch, length, -1))
            case "random":
                shape = (batch, self.config.n_heads, length)
                return self.config.beta_cap * torch.rand(shape, dtype=x.dtype, device=x.device)

    def erase_gate(self, x: Tensor, beta: Tensor) -> Tensor:
        return beta if self.W_e is None else self.capped_gate(self.W_e(x))

    def decay(self, x: Tensor) -> Tensor | None:
        # Widened, because bfloat16 rounds every slow decay to 1.
        return None if self.W_alpha is None else (1 + widened(self.W_alpha(x)).sigmoid().mT) / 2

    def features(self, x: Tensor) -> Tensor:
        buffers = dict(self.named_buffers(recurse=False))
        return self.kernels.feature_map(x, self.config.feat_map, buffers)

    def sub_steps(
        self, x: Tensor, k: Tensor, v: Tensor, beta: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Stack DeltaProduct's writes on axis 3. The extra keys are never rotated."""
        writes = [(k, v, beta)]
        for to_pair, to_gate in zip(self.W_kv_extra, self.W_beta_extra, strict=True):
            key, value = self.split_heads(to_pair(x))
            writes.append((unit(key), value, self.capped_gate(to_gate(x))))
        keys, values, gates = (torch.stack(part, dim=3) for part in zip(*writes, strict=True))
        return keys, values, gates

    def recall(
        self, x: Tensor, q: Tensor, k: Tensor, v: Tensor, memory: Tensor, rows: Layout
    ) -> Scanned:
        """Read and write the memory by the config's rule. A pad's key is 0, and writes nothing."""
        config, kernels = self.config, self.kernels
        beta, alpha = self.write_gate(x), self.decay(x)
        alpha = None if alpha is None else rows.fill_pads(alpha, 1.0)
        additive = config.write_mode == "additive"
        if config.n_delta > 1:
            k, v, beta = self.sub_steps(x, k, v, beta)
            k = rows.fill_pads(k, 0.0)
            return kernels.product_scan(q, k, v, beta, alpha, memory, additive=additive)
        q, k = self.features(q), self.features(k)
        if additive:
            return kernels.additive_scan(q, k, v, beta, alpha, memory)
        erase = self.erase_gate(x, beta)
        if config.surprise_gate:
            return kernels.surprise_scan(q, k, v, beta, erase, alpha, memory, config.surprise_mode)
        if config.decoupled_gate:
            return kernels.decoupled_scan(q, k, v, beta, erase, alpha, memory)
        return kernels.delta_scan(q, k, v, beta, alpha, memory)

    def attend(
        self, q: Tensor, k: Tensor, v: Tensor, state: BlockState, rows: Layout
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The window's read, and its next keys and values."""
        keys, values = torch.cat([state.keys, k], dim=2), torch.cat([state.values, v], dim=2)
        window = self.config.window
        if isinstance(rows, Packing) and not rows.level:
            absent = (state.keys.shape[2] - rows.starts).clamp(min=0)
            read = self.kernels.window_attention(q, keys, values, window, absent)
        else:
            read = self.kernels.window_attention(q, keys, values, window)
        if rows.padded:
            count = torch.sym_min(keys.shape[2], window - 1)
            keys, values = rows.newest(keys, count), rows.newest(values, count)
        return read, self.still_in_reach(keys), self.still_in_reach(values)

    def still_in_reach(self, rows: Tensor) -> Tensor:
        """The rows that the next token can see, copied so that the others are freed."""
        count = torch.sym_min(rows.shape[2], self.config.window - 1)  # a trace fits any length
        return rows.index_select(2, torch.arange(-count, 0, device=rows.device) + rows.shape[2])

    def gate_output(self, merged: Tensor, normed: Tensor) -> Tensor:
        """The gate looks at the block's input before the convolution."""
        return merged if self.W_g is None else merged * self.W_g(normed).sigmoid()
