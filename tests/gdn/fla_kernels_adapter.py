"""fla-core's kernels as they are, in Triton's interpreter, at a head size that it can afford.

TRITON_INTERPRET=1 seqconform grade tests/gdn/fla_kernels_adapter.py:chunk --clause '*.output'
"""

from types import SimpleNamespace

from tests.gpu import scan_adapter  # noqa: F401 (lets fla-core run in the interpreter)

# isort: split
from seqconform.impls.third_party import fla_gdn


def _small(adapter):
    sizes = {"K": [32], "V": [16], "H": [1, 2], "G": [1, 2, 4]}
    rows = {"gdn.scan": {"B": [1, 2]}, "gdn.packed_scan": {"N": range(1, 7)}}
    supports = {name: sizes | rows[name] | {"T": range(1, 201)} for name in rows}
    return SimpleNamespace(**vars(adapter) | {"SUPPORTS": supports})


chunk, fused_recurrent = _small(fla_gdn.chunk), _small(fla_gdn.fused_recurrent)
