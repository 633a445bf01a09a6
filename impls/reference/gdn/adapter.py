"""Offers the gated delta rule to the grader."""

from functools import partial

from seqconform.impls.reference.gdn.arguments import Kernel, checked
from seqconform.impls.reference.gdn.conv import conv, packed_conv
from seqconform.impls.reference.gdn.fused import gated, normed
from seqconform.impls.reference.gdn.layouts import packed, pooled
from seqconform.impls.reference.gdn.scan import gated_delta_scan
from seqconform.impls.reference.prizma.kernels import Kernels
from seqconform.spec.gdn import operations as gdn

__all__ = ["OPERATIONS", "operations"]


def operations(kernels: Kernels) -> dict[str, Kernel]:
    scan = partial(gated_delta_scan, kernels.delta_scan)
    packed_scan = packed(scan)
    pooled_scan = pooled(packed_scan)
    by_name: dict[str, Kernel] = {
        gdn.SCAN.name: scan,
        gdn.NORMED_SCAN.name: normed(scan),
        gdn.GATED_SCAN.name: gated(scan),
        gdn.FUSED_SCAN.name: normed(gated(scan)),
        gdn.PACKED_SCAN.name: packed_scan,
        gdn.NORMED_PACKED_SCAN.name: normed(packed_scan),
        gdn.POOLED_SCAN.name: normed(gated(pooled_scan)),
        gdn.NORMED_POOLED_SCAN.name: normed(pooled_scan),
        gdn.GATED_POOLED_SCAN.name: gated(pooled_scan),
        gdn.CONV.name: partial(conv, kernels.causal_conv),
        gdn.PACKED_CONV.name: partial(packed_conv, kernels.causal_conv),
    }
    return {each.name: checked(each, by_name[each.name]) for each in gdn.OPERATIONS}


OPERATIONS = operations(Kernels())
