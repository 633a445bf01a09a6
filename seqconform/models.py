"""The three models: in eager PyTorch, and `Compiled...` on fused kernels.

See docs/guides/use-the-models.md.

Importing this also registers the operators `torch.ops.seqconform.*`, which an exported program
needs. Kernels are built when they are first called.
"""

from seqconform.impls.checkpoint import CheckpointError
from seqconform.impls.compiled.prisme.model import CompiledPrismeLM
from seqconform.impls.compiled.prizma.model import CompiledPrizmaLM
from seqconform.impls.compiled.thretnet.model import CompiledThRetNetLM
from seqconform.impls.compiled.toolchain import BuildError
from seqconform.impls.reference.prisme import PrismeLM, PrismeState
from seqconform.impls.reference.prizma import PrizmaLM, PrizmaState
from seqconform.impls.reference.thretnet import ThRetNetLM, ThRetNetState
from seqconform.spec.prisme.config import PRESETS, PrismeConfig
from seqconform.spec.prizma.config import IneffectiveOptionWarning, PrizmaConfig
from seqconform.spec.thretnet.config import ThRetNetConfig

__all__ = [
    "PRESETS",
    "BuildError",
    "CheckpointError",
    "CompiledPrismeLM",
    "CompiledPrizmaLM",
    "CompiledThRetNetLM",
    "IneffectiveOptionWarning",
    "PrismeConfig",
    "PrismeLM",
    "PrismeState",
    "PrizmaConfig",
    "PrizmaLM",
    "PrizmaState",
    "ThRetNetConfig",
    "ThRetNetLM",
    "ThRetNetState",
]
