"""Wrong implementations of ThRetNet."""

from seqconform.impls.reference.thretnet import Kernels

RIGHT = Kernels()  # for a faulty method to call the right one
