"""Models that contradict what the source states, under every reading of it."""

from impls.catalog import Operations, entry
from impls.mutants.tools import mutate
from impls.reference.prizma import PrizmaLM
from impls.variants.prizma.readings import step_in_mode


@entry("prizma.model.step-random-surprise")
def step_random_surprise_is_constant() -> Operations:
    """In the random mode `step` uses the constant gain: neither `forward`'s nor the source's."""
    return mutate(PrizmaLM, step=step_in_mode("random", "constant"))
