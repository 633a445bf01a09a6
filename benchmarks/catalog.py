"""Every case and claim, by the name that `--only` matches."""

from collections.abc import Callable
from functools import partial

import torch

from benchmarks import cold, grader, prisme, prizma, scaling, scans, thretnet, uneven
from benchmarks.case import Case, Setup
from benchmarks.results import Claim
from benchmarks.timing import Stopwatch

CASES: dict[str, Callable[[Setup], Case]] = {
    "prizma.scan": scans.delta,
    "prizma.scan-wide": partial(scans.delta, size=scans.WIDE),
    "prizma.scan-backward": partial(scans.delta, trains=True),
    "prizma.scan-surprise": scans.surprise,
    "prizma.scan-product": scans.product,
    "prizma.forward": prizma.rows,
    "prizma.train": partial(prizma.rows, trains=True),
    "prizma.decode": prizma.decode,
    "prizma.step": partial(prizma.decode, generates=False),
    "prisme.prefill": prisme.prefill,
    "prisme.decode": prisme.decode,
    "prisme.workspace": prisme.workspace,
    "prisme.padded-generate": uneven.generate_beside_llama,
    "prisme.padded-train": uneven.train_beside_llama,
    "thretnet.forward": thretnet.row,
    "thretnet.decode": thretnet.decode,
    "thretnet.step": partial(thretnet.decode, generates=False),
}
_bfloat16 = partial(scans.delta, dtype=torch.bfloat16)
GPU_CASES: dict[str, Callable[[Setup], Case]] = {
    "prizma.scan-batch": partial(_bfloat16, size=scans.BATCHED),
    "prizma.scan-batch-backward": partial(_bfloat16, size=scans.BATCHED, trains=True),
    "prizma.scan-long": partial(_bfloat16, size=scans.LONG),
    "prizma.scan-long-backward": partial(_bfloat16, size=scans.LONG, trains=True),
    "prisme.train": prisme.train,
    "thretnet.train": thretnet.train,
}
# On the CPU, `compiled` is to take at most this many times the case's floor.
FLOOR_LIMITS = {
    "prizma.scan-backward": 1.8,
    "prizma.train": 1.35,
    "prizma.decode": 2.5,
    "prisme.decode": 1.25,
    "thretnet.decode": 2.5,
}
CLAIMS: dict[str, Callable[[str, Setup, Stopwatch], list[Claim]]] = {
    "prizma.scaling": scaling.of_prizma,
    "thretnet.scaling": scaling.of_thretnet,
    **{f"{architecture}.uneven": uneven.against_equal_rows for architecture in cold.CONFIGS},
    **{f"{architecture}.cold": cold.cold_start for architecture in cold.CONFIGS},
}
GRADER_CLAIMS: dict[str, Callable[[str, Setup, Stopwatch], list[Claim]]] = {  # on the CPU only
    "grader.scan": grader.of_the_tutorials_scan,
    "grader.large-heads": grader.of_large_heads,
    "grader.reference": grader.of_reference,
    "grader.first-red": grader.to_the_first_red_line,
}
