"""The few fields of a config that may vary."""

from collections.abc import Sequence

from hypothesis import strategies as st

from seqconform.conformance.common.model_equations import Config
from seqconform.conformance.core.scope import fit
from seqconform.spec.thretnet.config import ThRetNetConfig

# Values of second_eor and lift_norm.
OPTIONS = (
    ("reasoning", "rescaled"),
    ("finalization", "at_init"),
    ("finalization", "rescaled"),
    ("reasoning", "at_init"),
)
# Vocabulary, classes and the id of EOR.
_TASKS = st.sampled_from(((23, 13, 5), (17, 12, 0), (70, 19, 69)))


@st.composite
def configs(draw: st.DrawFn, options: Sequence[tuple[str, str]] = OPTIONS) -> Config:
    (vocab, classes, eor), (second_eor, lift_norm) = draw(_TASKS), draw(st.sampled_from(options))
    drawn = {"vocab": vocab, "classes": classes, "second_eor": second_eor, "lift_norm": lift_norm}
    fields = {name: fit(name, value) for name, value in drawn.items()}
    # EOR keeps its distance from the vocabulary's end, so a large vocabulary has a large id for it.
    fields["eor"] = min(fit("eor", max(0, eor + fields["vocab"] - vocab)), fields["vocab"] - 1)
    return ThRetNetConfig.model_validate(fields).model_dump()
