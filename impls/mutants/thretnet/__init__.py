"""Wrong implementations of ThRetNet."""

from impls.reference.thretnet import Kernels

RIGHT = Kernels()  # for a faulty method to call the right one
