"""Kernels that take only the sizes that they declare, and raise at any other."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from evidence.catalog import Entry
from evidence.variants.gdn.anchored import narrow_operands
from evidence.variants.gdn.fused import fused_chunks
from evidence.variants.gdn.plain import chunks


def _only(name: str, description: str, base: Entry, **axes: Sequence[int] | str) -> Entry:
    def call(operation: Any, q: Tensor, k: Tensor, v: Tensor, *others: Tensor) -> Any:
        sizes = dict(zip("HKGV", (*k.shape[-2:], *v.shape[-2:]), strict=True))
        for axis, taken in axes.items():
            if sizes[axis] not in ([sizes[taken]] if isinstance(taken, str) else taken):
                raise ValueError(f"{axis} must be {taken}, but the sizes are {sizes}")
        return operation(q, k, v, *others)

    def build() -> Mapping[str, Any]:
        return {key: functools.partial(call, each) for key, each in base.build().items()}

    supports = dict.fromkeys(("gdn.scan", "gdn.packed_scan"), axes)
    return Entry(f"gdn_{name}", description, (), build, "torch", SUPPORTS=supports)


VARIANTS = [
    _only("two_head_sizes", "K and V of 64 or 128.", fused_chunks, K=[64, 128], V=[64, 128]),
    _only(
        "narrow_operands_large_heads",
        "`narrow_operands` at those sizes.",
        narrow_operands,
        K=[64, 128],
        V=[64, 128],
    ),
    _only("one_model", "A production model's heads.", chunks, H=[16], G=[32], K=[128], V=[128]),
    _only("square_heads", "No groups, and values as wide as keys.", chunks, G="H", V="K"),
]
