"""The check of each of `spec.ways_of_use.WAYS_OF_USE`."""

from collections.abc import Callable

from seqconform.conformance.checks.check import Check
from seqconform.conformance.uses import (
    changed_weights,
    chunked_training,
    kernel_serving,
    model_neighbours,
    model_serving,
    neighbours,
    training,
)
from seqconform.conformance.uses.subject import Subject
from seqconform.spec import ways_of_use
from seqconform.spec.ways_of_use import WayOfUse

CHECKS: dict[WayOfUse, Callable[[Subject], Check]] = {
    ways_of_use.KERNEL_TRAINING: training.of_a_kernel,
    ways_of_use.MODEL_TRAINING: training.of_a_model,
    ways_of_use.CHUNKED_TRAINING: chunked_training.of_a_model,
    ways_of_use.CHANGED_WEIGHTS: changed_weights.of_a_model,
    ways_of_use.KERNEL_SERVING: kernel_serving.serving,
    ways_of_use.KERNEL_NEIGHBOURS: neighbours.of_a_kernel,
    ways_of_use.MODEL_SERVING: model_serving.serving,
    ways_of_use.MODEL_NEIGHBOURS: model_neighbours.of_a_model,
}
