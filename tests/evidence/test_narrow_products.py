"""No product of a tensor-core variant escapes its rounding, forwards or backwards."""

from typing import Any

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from evidence.catalog import look_up

CONFIGS: dict[str, dict[str, Any]] = {
    "prisme": {
        **{"vocab": 8, "d_model": 8, "n_layers": 1, "n_heads": 2, "n_kv_heads": 1, "head_dim": 4},
        **{"d_ff": 8, "workspace_width": 8, "workspace_ff": 8, "max_budget": 1, "cost_weight": 0.0},
    },
    "prizma": {"n_layers": 1, "chunk": 2, "window": 2, "feat_map": "quad2_lowrank"},
    "thretnet": {},
}
# By torch's name for a product, where its factors are.
PRODUCTS = {
    **dict.fromkeys(("mm", "bmm", "mv", "dot", "convolution"), slice(2)),
    **dict.fromkeys(("addmm", "baddbmm", "addmv"), slice(1, 3)),
    "convolution_backward": slice(3),
    "_scaled_dot_product_flash_attention_for_cpu": slice(3),
}


class Factors(TorchDispatchMode):
    """Collects every bit that is set in a factor of a product."""

    bits = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for factor in args[PRODUCTS.get(func.overloadpacket.__name__, slice(0))]:
            self.bits |= int(np.bitwise_or.reduce(factor.detach().numpy().view(np.int32), None))
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("spec", CONFIGS)
@pytest.mark.parametrize(
    ("variant", "dtype", "dropped"),
    [("tf32", torch.float32, 13), ("narrow", torch.float16, 13), ("narrow", torch.bfloat16, 16)],
)
def test_every_factor_is_rounded(spec: str, variant: str, dtype: torch.dtype, dropped: int) -> None:
    operations = look_up("evidence.variants", f"{spec}_{variant}_products").OPERATIONS
    drawn = operations[f"{spec}.init"](CONFIGS[spec], 0)
    weights = {name: x.to(dtype) if x.is_floating_point() else x for name, x in drawn.items()}
    model, tokens = operations[f"{spec}.model"](CONFIGS[spec], weights), torch.tensor([[1, 2, 3]])

    with Factors() as factors:  # type: ignore[no-untyped-call]
        model.step(tokens[:, :1], model.init_state(1))
        model.forward(tokens).float().mean().backward()

    lowest_bit = factors.bits & -factors.bits
    assert lowest_bit == 2**dropped
    assert any(each.grad is not None for each in model.trainable().values())
