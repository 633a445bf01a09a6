"""The forms of `gdn`'s variants that take a decay for each channel."""

import functools

import torch

from evidence.catalog import Operations, entry
from evidence.variants.gdn.anchored import first_row_chunk, narrow_chunk
from evidence.variants.gdn.driver import in_chunks
from evidence.variants.gdn.plain import one_token
from evidence.variants.gdn.served import unscaled
from evidence.variants.narrow_products import TF32, on_tensor_cores


def _as_kda(operations: Operations) -> Operations:
    return {name.replace("gdn", "kda"): scan for name, scan in operations.items()}


@entry()
def token_loop() -> Operations:
    """The recurrence as it is written, without a matrix product."""
    return _as_kda(in_chunks(one_token, 1))


@entry()
def chunks() -> Operations:
    """Chunks of 64 in float32, with a running sum of log decays for each channel."""
    return _as_kda(in_chunks(functools.partial(narrow_chunk, torch.float32), 64))


@entry()
def anchored_on_the_first_row() -> Operations:
    """Chunks of 16 with narrow operands, whose exponents are taken from their first row."""
    return _as_kda(in_chunks(first_row_chunk, 16, stores=True))


@entry(dtypes=TF32)
def tf32_products() -> Operations:
    """`chunks`, whose matrix products round their operands to TF32."""
    return on_tensor_cores(chunks.build())


@entry(READINGS={"kda.scale": "one"})
def reads_scale_one() -> Operations:
    """Its callers scale the queries, so it does not."""
    return unscaled(token_loop.build())
