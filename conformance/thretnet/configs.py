"""The few fields of a config that may vary."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from hypothesis import strategies as st

from spec.thretnet.config import ThRetNetConfig

Config: TypeAlias = dict[str, Any]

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
    fields = {"vocab": vocab, "classes": classes, "eor": eor}
    fields_of_options = {"second_eor": second_eor, "lift_norm": lift_norm}
    return ThRetNetConfig.model_validate(fields | fields_of_options).model_dump()
