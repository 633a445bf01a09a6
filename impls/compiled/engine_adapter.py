"""Offers the three models on the torch.compile engine."""

from collections.abc import Callable
from typing import Any

from seqconform.impls.compiled.prisme.model import CompiledPrismeLM
from seqconform.impls.compiled.prizma.model import CompiledPrizmaLM
from seqconform.impls.compiled.thretnet.model import CompiledThRetNetLM
from seqconform.spec.prisme.config import PrismeConfig
from seqconform.spec.prizma.config import PrizmaConfig

_MODELS = {"prisme": CompiledPrismeLM, "prizma": CompiledPrizmaLM, "thretnet": CompiledThRetNetLM}
_PRIZMA = PrizmaConfig(rope=True, gated=True, out_gate=True, feat_map="quad2", feat_n2=8, d_ff=96)
_BACKBONE = {"vocab": 13, "n_layers": 2, "d_model": 32, "n_heads": 4, "n_kv_heads": 2}
_WIDTHS = {"head_dim": 8, "d_ff": 48, "workspace_width": 16, "workspace_ff": 24}
_PRISME = PrismeConfig.model_validate(_BACKBONE | _WIDTHS)
_OUTSIDE_BLOCKS = ("vocab", "n_layers", "learned_pos", "max_len", "chunk", "banded_window")


def _on_engine(model_type: Any) -> Callable[..., Any]:
    return lambda *arguments: model_type.from_weights(*arguments).use_engine("torch.compile")


def _only(config: PrismeConfig | PrizmaConfig, *free: str) -> dict[str, list[Any]]:
    return {name: [value] for name, value in config if name not in free}


FRAMEWORK = "torch"
OPERATIONS = {f"{name}.model": _on_engine(model_type) for name, model_type in _MODELS.items()}
# Each config of a block has graphs of its own. Rows, lengths and positions share them.
SUPPORTS = {
    "prisme.model": _only(_PRISME) | {"max_budget": [0, 8]},
    "prizma.model": _only(_PRIZMA, *_OUTSIDE_BLOCKS) | {"surprise_gate": [False, True]},
    "thretnet.model": {"lift_norm": ["rescaled"]},
}
