"""Offers every Prizma-Seq operation to the grader."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor

from seqconform.impls.reference.prizma.model import PrizmaLM

__all__ = ["OPERATIONS", "operations"]


def operations(model_type: type[PrizmaLM]) -> dict[str, Callable[..., Any]]:
    """The operations of a model class. The small ones are the very kernels that it runs."""
    kernels = model_type.kernels_type()

    def init(config: Mapping[str, Any], seed: int) -> dict[str, Tensor]:
        return dict(model_type.from_seed(config, seed).state_dict())

    return {
        "prizma.delta_scan": kernels.delta_scan,
        "prizma.additive_scan": kernels.additive_scan,
        "prizma.decoupled_scan": kernels.decoupled_scan,
        "prizma.surprise_scan": kernels.surprise_scan,
        "prizma.product_scan": kernels.product_scan,
        "prizma.feature_map": kernels.feature_map,
        "prizma.window_attention": kernels.window_attention,
        "prizma.causal_conv": kernels.causal_conv,
        "prizma.model": model_type.from_weights,
        "prizma.init": init,
    }


OPERATIONS = operations(PrizmaLM)
