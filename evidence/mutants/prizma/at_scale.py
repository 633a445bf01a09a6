"""Faults that need a size of production: each is right on small inputs."""

import torch
from torch import Tensor

from evidence.catalog import Operations, entry
from evidence.mutants.tools import Call, Scanned, mutate, with_gradient, wrap
from seqconform.impls.reference.prizma import BlockState, Kernels, PrizmaLM, PrizmaState
from seqconform.spec.prizma.operations import CAUSAL_CONV, DELTA_SCAN, FEATURE_MAP

Advanced = tuple[Tensor, PrizmaState]


@entry("prizma.model.sizes")
def token_ids_in_uint16() -> Operations:
    """Ids reach the embedding as uint16, so those from 65,536 on read another token's row."""
    return mutate(
        PrizmaLM, embed=lambda model, ids, start: PrizmaLM.embed(model, ids % 2**16, start)
    )


@entry("prizma.model.sizes", slow=True)
def step_memory_pool_of_128_rows() -> Operations:
    """`step` indexes the memories with seven bits, so rows from 128 on read an earlier row's."""

    def pooled(block: BlockState) -> BlockState:
        return block._replace(memory=block.memory[torch.arange(len(block.memory)) % 128])

    def step(model: PrizmaLM, tokens: Tensor, state: PrizmaState) -> Advanced:
        return PrizmaLM.step(model, tokens, state._replace(blocks=tuple(map(pooled, state.blocks))))

    return mutate(PrizmaLM, step=step)


@entry("prizma.model.sizes", slow=True)
def step_rotary_table_ends_at_8192() -> Operations:
    """`step` looks its rotation up in a table of 8,192 rows, and clamps later positions."""

    def step(model: PrizmaLM, tokens: Tensor, state: PrizmaState) -> Advanced:
        if model.config.learned_pos or state.position < 8192:
            return PrizmaLM.step(model, tokens, state)
        logits, after = PrizmaLM.step(model, tokens, state._replace(position=8191))
        return logits, after._replace(position=state.position + 1)

    return mutate(PrizmaLM, step=step)


@entry("prizma.model.sizes", slow=True)
def decoding_window_of_one_1024_tile() -> Operations:
    """A lone query attends to one tile of 1,024 keys, which cuts any wider window short."""

    def window_attention(kernels: Kernels, q: Tensor, k: Tensor, v: Tensor, window: int) -> Tensor:
        reach = min(window, 1024) if q.shape[2] == 1 else window
        return Kernels.window_attention(kernels, q, k, v, reach)

    return mutate(Kernels, window_attention=window_attention)


@entry("prizma.model.sizes", slow=True)
def step_state_table_of_32_layers() -> Operations:
    """`step` stores the memories of 32 layers, so deeper layers never keep a step's write."""

    def step(model: PrizmaLM, tokens: Tensor, state: PrizmaState) -> Advanced:
        logits, after = PrizmaLM.step(model, tokens, state)
        deep = zip(state.blocks[32:], after.blocks[32:], strict=True)
        stale = tuple(new._replace(memory=old.memory) for old, new in deep)
        return logits, after._replace(blocks=after.blocks[:32] + stale)

    return mutate(PrizmaLM, step=step)


@entry("prizma.delta-scan.gradients")
def gate_gradient_from_one_value_tile() -> Operations:
    """The gradient of beta comes from the first tile of 128 value channels, without the others."""

    def answer(c: Call) -> Scanned:
        if c.v.shape[-1] <= 128:
            return c.run()
        first = c.run(v=c.v[..., :128], state=c.state[:, :, :128])
        rest = c.run(v=c.v[..., 128:], state=c.state[:, :, 128:], beta=c.beta.detach())
        return torch.cat([first[0], rest[0]], -1), torch.cat([first[1], rest[1]], 2)

    return wrap(DELTA_SCAN, answer)


@entry("prizma.conv.gradients")
def conv_backward_unrolls_16_taps() -> Operations:
    """The backward pass has accumulators for 16 taps, so the older ones get no gradient."""

    def newest(gradient: Tensor) -> Tensor:
        return gradient * (torch.arange(gradient.shape[-1], 0, -1, device=gradient.device) <= 16)

    return wrap(CAUSAL_CONV, lambda c: c.run(weight=with_gradient(c.weight, newest)))


@entry("prizma.feature-map.sizes")
def feature_pairs_packed_in_int16() -> Operations:
    """quad2 packs a pair as I·D + J in a saturating int16, which heads wider than 181 overflow."""

    def answer(c: Call) -> Tensor:
        if c.kind != "quad2":
            return c.run()
        width = c.x.shape[-1]
        packed = (c.buffers["feat_I"] * width + c.buffers["feat_J"]).clamp(max=2**15 - 1)
        return c.run(buffers={"feat_I": packed // width, "feat_J": packed % width})

    return wrap(FEATURE_MAP, answer)
