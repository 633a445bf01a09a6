"""ThRetNet v1.3 with native kernels. It loads and saves the reference's checkpoints."""

from seqconform.impls.compiled.thretnet.model import CompiledThRetNetLM
from seqconform.spec.thretnet.config import ThRetNetConfig

__all__ = ["CompiledThRetNetLM", "ThRetNetConfig"]
