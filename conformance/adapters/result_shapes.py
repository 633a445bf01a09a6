"""Holds a call's results to the kinds and shapes of its contract, whatever program sent them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from seqconform.conformance.worker.wire import Handle, leaves, map_leaves
from seqconform.spec.operation import ARRAY_KINDS, Signature, bind_sizes

_KINDS = {"f": "float", "i": "int", "b": "bool"}


def _kind_of(result: Any) -> str:
    if isinstance(result, np.ndarray):
        return _KINDS[result.dtype.kind]
    if isinstance(result, Handle):
        return "opaque"
    if not any(isinstance(leaf, np.ndarray | Handle) for leaf in leaves(result)):
        return "plain"
    named = isinstance(result, dict) and all(isinstance(x, np.ndarray) for x in result.values())
    return "arrays" if named else "mixed"


def fitted(signature: Signature, results: Sequence[Any], sizes: Mapping[str, int]) -> list[Any]:
    """With integers as int64. Raise ValueError for a misfit."""
    if len(results) != len(signature.outputs):
        names = ", ".join(value.name for value in signature.outputs)
        raise ValueError(
            f"it returned {len(results)} results, not {len(signature.outputs)} ({names})"
        )
    for value, result in zip(signature.outputs, results, strict=True):
        kind = _kind_of(result)
        if kind != value.kind and (value.kind, kind, result) != ("arrays", "plain", {}):
            raise ValueError(f"{value.name} is of the kind {kind}, not {value.kind}")
        if kind in ARRAY_KINDS:
            sizes = bind_sizes(value, result.shape, sizes)
    return map_leaves(lambda x: x.astype(np.int64) if _kind_of(x) == "int" else x, results)
