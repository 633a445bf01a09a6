"""Offers the three models on the torch.compile engine."""

from collections.abc import Callable
from typing import Any

from impls.compiled.prisme import CompiledPrismeLM
from impls.compiled.prizma import CompiledPrizmaLM, PrizmaConfig
from impls.compiled.thretnet import CompiledThRetNetLM, ThRetNetConfig

_MODELS = {"prisme": CompiledPrismeLM, "prizma": CompiledPrizmaLM, "thretnet": CompiledThRetNetLM}
_PRIZMA = PrizmaConfig(rope=True, gated=True, out_gate=True, feat_map="quad2", feat_n2=8, d_ff=96)
_PRISME = {"vocab": 64, "d_model": 32, "n_layers": 2, "n_heads": 4, "n_kv_heads": 2, "head_dim": 8}
_PRISME |= {"d_ff": 48, "workspace_width": 16, "workspace_heads": 2, "workspace_ff": 24}
_SETTINGS = {"eta_max": 0.25, "clip": 1.0, "cost_weight": 0.1, "risk_weight": 0.0}


def _on_engine(model_type: Any) -> Callable[..., Any]:
    return lambda *arguments: model_type.from_weights(*arguments).use_engine("torch.compile")


def _only(config: dict[str, Any], **others: list[Any]) -> dict[str, list[Any]]:
    return {name: [value] for name, value in config.items()} | others


FRAMEWORK = "torch"
OPERATIONS = {f"{name}.model": _on_engine(model_type) for name, model_type in _MODELS.items()}
# Each config has graphs of its own. Rows, lengths and positions share them, and so are left free.
SUPPORTS = {
    "prisme.model": _only(_PRISME | _SETTINGS, max_budget=[0, 8]),
    "prizma.model": _only(_PRIZMA.model_dump(), surprise_gate=[False, True]),
    "thretnet.model": _only(ThRetNetConfig().model_dump()),
}
