"""Models that contradict what the source states, under every reading of it."""

from evidence.catalog import Operations, entry
from evidence.mutants.tools import mutate
from evidence.variants.prizma.readings import step_in_mode
from seqconform.impls.reference.prizma import PrizmaLM


@entry("prizma.model.step-random-surprise")
def step_random_surprise_is_constant() -> Operations:
    """In the random mode `step` uses the constant gain: neither `forward`'s nor the source's."""
    return mutate(PrizmaLM, step=step_in_mode("random", "constant"))
