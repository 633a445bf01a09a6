"""Offers Kimi Delta Attention to the grader."""

from seqconform.impls.reference.gdn.arguments import checked
from seqconform.impls.reference.gdn.layouts import packed
from seqconform.impls.reference.kda.scan import scan
from seqconform.spec.kda.operations import PACKED_SCAN, SCAN

OPERATIONS = {SCAN.name: checked(SCAN, scan), PACKED_SCAN.name: checked(PACKED_SCAN, packed(scan))}
