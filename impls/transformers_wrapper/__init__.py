"""The three models as one model type of transformers. See docs/guides/transformers.md.

Importing this registers it with the Auto classes.
"""

from transformers import AutoConfig, AutoModelForCausalLM
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from seqconform.impls.transformers_wrapper.cache import SeqconformCache
from seqconform.impls.transformers_wrapper.config import SeqconformConfig
from seqconform.impls.transformers_wrapper.model import SeqconformForCausalLM

__all__ = ["SeqconformCache", "SeqconformConfig", "SeqconformForCausalLM"]

AutoConfig.register(SeqconformConfig.model_type, SeqconformConfig)
AutoModelForCausalLM.register(SeqconformConfig, SeqconformForCausalLM)
# `register` leaves this table out. Trainer's label smoothing shifts the labels only for the
# classes in it, and would teach any other to copy its input.
MODEL_FOR_CAUSAL_LM_MAPPING_NAMES[SeqconformConfig.model_type] = SeqconformForCausalLM.__name__
