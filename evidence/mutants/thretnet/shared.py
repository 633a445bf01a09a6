"""What the faults in several files of this folder are built from."""

from torch import Tensor

from seqconform.impls.reference.thretnet import ThRetNetState

Advanced = tuple[Tensor, ThRetNetState]
