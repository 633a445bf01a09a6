"""Any of the three models as a causal language model of transformers."""

from typing import Any, NoReturn, Self

from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.modeling_outputs import CausalLMOutputWithPast

from seqconform.impls.checkpoint import CheckpointError
from seqconform.impls.transformers_wrapper import final_eor
from seqconform.impls.transformers_wrapper.adapters import refuse_idle_adapters
from seqconform.impls.transformers_wrapper.cache import SeqconformCache, require_own_cache
from seqconform.impls.transformers_wrapper.config import (
    ARCHITECTURES,
    IMPLEMENTATIONS,
    SeqconformConfig,
)
from seqconform.impls.transformers_wrapper.generation import Generation, also_past_key_values
from seqconform.impls.transformers_wrapper.loss import targets_of, warn_of_miscount
from seqconform.impls.transformers_wrapper.rows import Reader, check_positions, whole_rows


class SeqconformForCausalLM(PreTrainedModel, Generation):  # type: ignore[misc]  # an untyped base
    """`model` is the `PrizmaLM`, `PrismeLM` or `ThRetNetLM` inside, which has all the weights."""

    config_class = SeqconformConfig
    base_model_prefix = "model"

    def __init__(self, config: SeqconformConfig, model: Any = None) -> None:
        super().__init__(config)
        self.model = config.own_class()(config.own_config()) if model is None else model
        self._parts = parts = ARCHITECTURES[config.architecture]
        self._tied_weights_keys = {}
        if parts.head is None and not config.tie_word_embeddings:
            raise ValueError(f"{config.architecture} has no head of its own to untie")
        if parts.head is not None and config.tie_word_embeddings:
            head, embedding = f"model.{parts.head}.weight", f"model.{parts.embedding}.weight"
            self._tied_weights_keys = {head: embedding}
        elif parts.head is not None and model is None:
            output = self.get_output_embeddings()
            output.weight = nn.Parameter(output.weight.detach().clone())
        self.post_init()

    @classmethod
    def from_model(cls, model: Any, **options: Any) -> Self:
        """Wrap `model` itself, not a copy. `options` are fields of `SeqconformConfig`."""
        for architecture, classes in ARCHITECTURES.items():
            for implementation in IMPLEMENTATIONS:
                if type(model) is getattr(classes, implementation):
                    config = SeqconformConfig(
                        architecture=architecture,
                        implementation=implementation,
                        tie_word_embeddings=classes.is_tied(model),
                        **model.config.model_dump(),
                        **options,
                    )
                    return cls(config, model).train(model.training)
        raise TypeError(
            f"from_model takes the six classes of seqconform.models, not a {type(model).__name__}, "
            "which from_pretrained could not build again"
        )

    @classmethod
    def can_generate(cls) -> bool:
        """The library looks for its mixin among the direct bases alone."""
        return True

    @also_past_key_values  # type: ignore[untyped-decorator]
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        cache: SeqconformCache | None = None,
        labels: Tensor | None = None,
        use_cache: bool | None = None,
        logits_to_keep: int | Tensor = 0,
        return_dict: bool | None = None,
        max_budget: int | None = None,
        cost_weight: float | None = None,
        risk_weight: float | None = None,
        **others: Any,
    ) -> Any:
        """As for any causal model. The last three are PRISME's, for this call alone."""
        count, shifted = others.pop("num_items_in_batch", None), others.pop("shift_labels", None)
        generating = others.pop("generating", False)
        given = {"max_budget": max_budget, "cost_weight": cost_weight, "risk_weight": risk_weight}
        settings = {name: value for name, value in given.items() if value is not None}
        _refuse_any(others if self.config.architecture == "prisme" else others | settings)
        if use_cache is None:
            use_cache = cache is not None or (self.config.use_cache and not self.training)
        cache = SeqconformCache() if cache is None else cache
        require_own_cache(cache)
        if not (past := cache.get_seq_length()):  # once for a request, not for each token
            self._refuse_changed_config()
            refuse_idle_adapters(self.model)

        tokens, mask = whole_rows(cache, input_ids, attention_mask)  # type: ignore[arg-type]
        if position_ids is not None:
            check_positions(position_ids, mask, tokens.shape[1] - past)
        logits, states = self._read(tokens, mask, cache, settings, generating)
        loss = None
        if labels is not None or shifted is not None:
            targets = targets_of(labels, shifted, mask[:, past:])
            if count is not None:
                warn_of_miscount(labels[:, 1:] if shifted is None else shifted, targets)  # type: ignore[index]
            loss = self.loss_function(
                logits.contiguous(), None, self.config.vocab, count, shift_labels=targets
            )
        cache.update_rows(tokens, mask, states)

        kept = slice(-logits_to_keep, None) if isinstance(logits_to_keep, int) else logits_to_keep
        output = CausalLMOutputWithPast(
            loss=loss, logits=logits[:, kept], cache=cache if use_cache else None
        )
        as_dict = self.config.return_dict if return_dict is None else return_dict
        return output if as_dict else output.to_tuple()

    def _read(
        self,
        tokens: Tensor,
        mask: Tensor,
        cache: SeqconformCache,
        settings: dict[str, Any],
        generating: bool,
    ) -> tuple[Tensor, dict[int, Any]]:
        reader, eor = Reader(self.model, self.config.form == "recurrent", settings), self.eor
        if eor is None:
            return reader.read(tokens, mask, cache)
        ended = final_eor.ended_columns(tokens, mask, eor)
        if not generating:  # which goes on feeding the rows that have ended
            final_eor.refuse_tokens_past_the_end(ended, mask, eor)
        logits, states = reader.read(final_eor.without_the_end(tokens, ended, eor), mask, cache)
        return final_eor.repeating_the_end(logits, ended[:, -logits.shape[1] :], eor), states

    def _refuse_changed_config(self) -> None:
        built = vars(self.model.config)
        for name, value in self.config.own_fields().items():
            if value != built[name]:
                raise ValueError(
                    f"config.{name} is {value!r}, but the model was built with {built[name]!r}. "
                    f"To change it, pass {name} to from_pretrained"
                )
        if not isinstance(self.model, self.config.own_class()):
            raise ValueError("config.implementation has changed. Pass it to from_pretrained")
        if self.config.output_attentions or self.config.output_hidden_states:
            raise ValueError("this model does not support output_attentions, output_hidden_states")

    def get_input_embeddings(self) -> Any:
        return self.model.get_submodule(self._parts.embedding)

    def get_output_embeddings(self) -> Any:
        return self._parts.head and self.model.get_submodule(self._parts.head)

    def state_dict(self, *arguments: Any, **options: Any) -> Any:
        """The model copies its tied head here, and `save_pretrained` would store it twice."""
        weights, prefix = super().state_dict(*arguments, **options), options.get("prefix", "")
        for head, embedding in self._tied_weights_keys.items():
            both = prefix + head in weights and prefix + embedding in weights
            if both and self._parts.is_tied(self.model):
                weights[prefix + head] = weights[prefix + embedding]
        return weights

    def resize_token_embeddings(self, *arguments: Any, **options: Any) -> NoReturn:
        raise ValueError("this model does not support resizing: its config fixes the vocabulary")

    def _init_weights(self, module: nn.Module) -> None:
        """The model has drawn its own, as its document says."""

    @staticmethod
    def _finalize_model_loading(model: Any, load_config: Any, loading_info: Any) -> Any:
        """The library only warns of weights that do not fit, and would leave ours unfilled."""
        missing = set(loading_info.missing_keys)
        for pair in model.all_tied_weights_keys.items():
            if not missing.issuperset(pair):  # a tied tensor is stored under one of its names
                missing.difference_update(pair)
        problems = [
            *(f"missing: {name}" for name in sorted(missing)),
            *(f"extra: {name}" for name in sorted(loading_info.unexpected_keys)),
            *(f"misshapen: {name}" for name, *_ in sorted(loading_info.mismatched_keys)),
        ]
        if problems:
            raise CheckpointError("\n  ".join(["the weights do not fit the config:", *problems]))
        if model.config.architecture == "prizma":
            model.model.check_indices()
        return PreTrainedModel._finalize_model_loading(model, load_config, loading_info)


def _refuse_any(arguments: dict[str, Any]) -> None:
    """PEFT passes on every argument that it knows, as None if it was not given."""
    given = [name for name, value in arguments.items() if value is not None and value is not False]
    if given:
        raise ValueError(f"this model does not support {', '.join(given)}")
