"""What the library's `generate` needs to be told about our cache, and about ThRetNet's end."""

from typing import Any, NoReturn

import torch
from torch import Tensor
from transformers import GenerationMixin, StoppingCriteriaList
from transformers.generation import GenerationMode
from transformers.utils.deprecation import deprecate_kwarg

from seqconform.impls.transformers_wrapper.cache import SeqconformCache, require_own_cache
from seqconform.impls.transformers_wrapper.final_eor import ThirdEorCriteria, ended_columns
from seqconform.impls.transformers_wrapper.rows import whole_rows

# As the library's own models do.
also_past_key_values = deprecate_kwarg("past_key_values", "6.0.0", new_name="cache")


class Generation(GenerationMixin):  # type: ignore[misc]  # transformers is untyped here
    @property
    def eor(self) -> int | None:
        """ThRetNet's end-of-region token. The other models have none."""
        return self.config.eor if self.config.architecture == "thretnet" else None

    @also_past_key_values  # type: ignore[untyped-decorator]
    def generate(
        self,
        inputs: Tensor | None = None,
        generation_config: Any = None,
        logits_processor: Any = None,
        stopping_criteria: Any = None,
        *others: Any,
        **options: Any,
    ) -> Any:
        """`GenerationMixin.generate`. A given cache must hold the beginning of the prompts."""
        given = options.get("input_ids") if inputs is None else inputs
        cache, mask = options.get("cache"), options.get("attention_mask")
        if cache is None:
            cache = SeqconformCache()
        require_own_cache(cache)
        if given is None:  # the library starts each row with bos_token_id
            in_prompts, start = torch.zeros(1, dtype=torch.int64), 0
        else:
            tokens, mask = _whole_prompts(cache, given, mask)
            in_prompts, start = self._count_eors(tokens, mask), given.shape[1]
        if self.eor is not None and self.config.stop_at_third_eor:
            final = ThirdEorCriteria(self.eor, in_prompts, start)
            stopping_criteria = StoppingCriteriaList([*(stopping_criteria or ()), final])
        return super().generate(
            inputs, generation_config, logits_processor, stopping_criteria, *others, **options
        )

    def _count_eors(self, tokens: Tensor, mask: Tensor) -> Tensor:
        if self.eor is None:
            return tokens.new_zeros(len(tokens))
        if self.config.stop_at_third_eor and ended_columns(tokens, mask, self.eor).any():
            raise ValueError(f"a prompt holds its third EOR (id {self.eor}), so its row has ended")
        return ((tokens == self.eor) & mask).sum(1)

    def prepare_inputs_for_generation(self, input_ids: Tensor, **kwargs: Any) -> dict[str, Any]:
        """Under this name alone does the library take `kwargs` for the arguments of `forward`."""
        return {**super().prepare_inputs_for_generation(input_ids, **kwargs), "generating": True}

    def init_continuous_batching(self, *arguments: Any, **options: Any) -> NoReturn:
        raise ValueError("this model does not support continuous batching, which pages attention")

    def _prepare_cache_for_generation(
        self, generation_config: Any, model_kwargs: dict[str, Any], mode: Any, *_: Any
    ) -> None:
        if (kind := generation_config.cache_implementation) not in (None, "dynamic"):
            raise ValueError(f"this model does not support cache_implementation={kind!r}")
        cache, mask = model_kwargs.get("cache"), model_kwargs.get("attention_mask")
        if generation_config.prefill_chunk_size and mask is not None and not mask[:, -1].all():
            raise ValueError("this model only supports prefill_chunk_size with pads on the left")
        if cache is not None:
            if not generation_config.use_cache:
                raise ValueError("generate was given a cache, but use_cache is False")
            if mode == GenerationMode.ASSISTED_GENERATION:  # which feeds the whole prompt again
                cache.reset()
            copies = max(generation_config.num_beams, generation_config.num_return_sequences)
            if copies > 1:  # the library repeats only the tensors among its arguments
                cache.batch_repeat_interleave(copies)
        elif generation_config.use_cache:
            cache = model_kwargs["cache"] = SeqconformCache()
            if generation_config.is_assistant:
                cache.activate_past_recording(generation_config.num_assistant_tokens)

    def _prepare_position_ids_for_generation(self, *_: Any) -> None:
        """The models count positions themselves."""

    def _prepare_attention_mask_for_generation(
        self, inputs_tensor: Tensor, generation_config: Any, model_kwargs: dict[str, Any]
    ) -> Tensor:
        """The library takes each pad_token_id for a pad, and an EOR must not vanish so."""
        guess = super()._prepare_attention_mask_for_generation
        mask = guess(inputs_tensor, generation_config, model_kwargs)
        return mask if self.eor is None else mask.masked_fill(inputs_tensor == self.eor, 1)

    def _get_stopping_criteria(self, generation_config: Any, *others: Any, **options: Any) -> Any:
        criteria = super()._get_stopping_criteria(generation_config, *others, **options)
        if self.eor is not None and self.config.stop_at_third_eor:
            # What fills a row that has ended. Any sooner, the first EOR would stop it.
            eor = torch.tensor([self.eor], device=self.device)
            if generation_config._pad_token_tensor is None:
                generation_config._pad_token_tensor = eor[0]
            if generation_config._eos_token_tensor is None:
                generation_config._eos_token_tensor = eor
        return criteria


def _whole_prompts(
    cache: SeqconformCache, tokens: Tensor, mask: Tensor | None
) -> tuple[Tensor, Tensor]:
    """`generate` takes the whole conversation or, with a mask for all of it, only what is new."""
    past = cache.get_seq_length()
    if past and (mask is None or mask.shape == tokens.shape):
        if tokens.shape[1] <= past or not torch.equal(tokens[:, :past].long(), cache.tokens.long()):
            raise ValueError(
                "input_ids must be the cache's tokens and at least one more. After beam search, "
                "the cache holds the running beams, which need not be those that were returned"
            )
        tokens = tokens[:, past:]
    return whole_rows(cache, tokens, mask)
