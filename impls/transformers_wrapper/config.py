"""A model's own config, with what transformers adds to it."""

import warnings
from typing import Any, ClassVar, NamedTuple

from transformers import PreTrainedConfig

from seqconform.impls.compiled.prisme.model import CompiledPrismeLM
from seqconform.impls.compiled.prizma.model import CompiledPrizmaLM
from seqconform.impls.compiled.thretnet.model import CompiledThRetNetLM
from seqconform.impls.reference.prisme import PrismeLM
from seqconform.impls.reference.prizma import PrizmaLM
from seqconform.impls.reference.thretnet import ThRetNetLM


class Architecture(NamedTuple):
    reference: Any
    compiled: Any
    embedding: str  # the module's path
    head: str | None  # of the module that shares the embedding's weight

    def is_tied(self, model: Any) -> bool:
        embedding = model.get_submodule(self.embedding)
        return self.head is None or model.get_submodule(self.head).weight is embedding.weight


ARCHITECTURES = {
    "prizma": Architecture(PrizmaLM, CompiledPrizmaLM, "tok", "head"),
    "prisme": Architecture(PrismeLM, CompiledPrismeLM, "backbone.embed_tokens", None),
    "thretnet": Architecture(ThRetNetLM, CompiledThRetNetLM, "embedding", "head"),
}
IMPLEMENTATIONS = ("reference", "compiled")
_CHOICES = {
    "architecture": tuple(ARCHITECTURES),
    "implementation": IMPLEMENTATIONS,
    "form": ("parallel", "recurrent"),
}
_LIBRARY_KEYWORDS = {"attn_implementation", "name_or_path", "output_attentions", "torch_dtype"}


class SeqconformConfig(PreTrainedConfig):  # type: ignore[misc]  # transformers is untyped here
    """The fields below, and beside them those of the architecture's own config."""

    model_type = "seqconform"
    attribute_map: ClassVar[dict[str, str]] = {"vocab_size": "vocab"}
    keys_to_ignore_at_inference: ClassVar[list[str]] = ["cache"]

    architecture: str = "prizma"
    implementation: str = "reference"
    form: str = "parallel"  # in which ThRetNet reads the tokens that no state precedes
    stop_at_third_eor: bool = True  # whether that ends a row in ThRetNet's `generate`
    use_cache: bool = True
    tie_word_embeddings: bool = True
    pad_token_id: int | None = None
    bos_token_id: int | None = None
    eos_token_id: int | list[int] | None = None

    def __post_init__(self, **options: Any) -> None:
        known = {*self._own_type().model_fields, *self.attribute_map, *_LIBRARY_KEYWORDS}
        # A saved config may hold whatever its user or a trainer has added, and must still open.
        if self.transformers_version is None and (unknown := sorted(options.keys() - known)):
            raise ValueError(f"a config of {self.architecture} has no field {', '.join(unknown)}")
        super().__post_init__(**options)
        with warnings.catch_warnings(action="ignore"):  # building the model gives them
            self.update(self.own_config().model_dump())
        if vars(self).get("learned_pos"):
            self.max_position_embeddings = self.max_len

    def own_fields(self) -> dict[str, Any]:
        fields = self._own_type().model_fields
        return {name: value for name, value in vars(self).items() if name in fields}

    def own_config(self) -> Any:
        """The `PrizmaConfig`, `PrismeConfig` or `ThRetNetConfig`."""
        return self._own_type()(**self.own_fields())

    def own_class(self) -> Any:
        self._check_choices()
        return getattr(ARCHITECTURES[self.architecture], self.implementation)

    def _own_type(self) -> Any:
        return self.own_class().config_type

    def _check_choices(self) -> None:
        for name, choices in _CHOICES.items():
            if (given := getattr(self, name)) not in choices:
                raise ValueError(f"{name} must be one of {choices}, not {given!r}")
