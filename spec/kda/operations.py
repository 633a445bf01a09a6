"""What an adapter may offer of Kimi Delta Attention.

A kernel whose callers scale the queries declares READINGS = {"kda.scale": "one"}.
"""

from seqconform.spec.gdn.operations import BATCH, PACK, scan_operation

SCAN = scan_operation("kda.scan", BATCH, by_channel=True)
PACKED_SCAN = scan_operation("kda.packed_scan", PACK, by_channel=True)
OPERATIONS = (SCAN, PACKED_SCAN)
