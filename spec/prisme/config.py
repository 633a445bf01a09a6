"""The model's sizes and settings, its fixed constants, and our three presets.

The presets are our reconstruction: the document gives their labels and counts, but no widths.
"""

from typing import Self

from pydantic import ConfigDict, Field, model_validator

from seqconform.spec.clause import Frozen

SLOTS = 16  # M
EDITOR_BLOCKS = 2  # L_w
BUDGET_CAP = 8  # R_max
ROPE_BASE = 10_000.0
RMS_EPSILON = 1e-6
CLIP_EPSILON = 1e-6
INIT_STD = 0.02


class PrismeConfig(Frozen):
    """The configuration of a PRISME language model. The defaults are our reconstruction of 103M."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False)

    vocab: int = Field(default=32_768, ge=1, description="Number of token ids.")
    d_model: int = Field(default=768, ge=2, description="d, the width of the residual stream.")
    n_layers: int = Field(default=12, ge=1, le=1024, description="Number of backbone layers.")
    n_heads: int = Field(default=12, ge=1, description="Query heads: d_model / head_dim.")
    n_kv_heads: int = Field(default=3, ge=1, description="Key and value heads; divides n_heads.")
    head_dim: int = Field(default=64, ge=2, multiple_of=2, description="Width of a backbone head.")
    d_ff: int = Field(default=2048, ge=1, description="Hidden width of the backbone's SwiGLU.")
    workspace_width: int = Field(
        default=256, ge=2, multiple_of=2, description="w, the width of a slot and of the bank."
    )
    workspace_heads: int = Field(
        default=4, ge=1, description="Heads of both editor attentions; divides workspace_width."
    )
    workspace_ff: int = Field(
        default=768, ge=1, description="f_w, the hidden width of the editor and the controller."
    )
    max_budget: int = Field(
        default=BUDGET_CAP, ge=0, le=BUDGET_CAP, description="The most edits at one position."
    )
    eta_max: float = Field(default=0.25, ge=0, description="η_max, the top of the write gate.")
    clip: float = Field(default=1.0, gt=0, description="c, the largest RMS of a proposed change.")
    cost_weight: float = Field(default=0.1, ge=0, description="λ, the price of an action's cost.")
    risk_weight: float = Field(default=0.0, ge=0, description="κ, the price of its uncertainty.")

    @model_validator(mode="after")
    def _heads_fit(self) -> Self:
        if self.n_heads * self.head_dim != self.d_model:
            raise ValueError(
                f"n_heads={self.n_heads} does not divide d_model={self.d_model} "
                f"into heads of head_dim={self.head_dim}"
            )
        if self.n_heads % self.n_kv_heads:
            raise ValueError(f"n_kv_heads={self.n_kv_heads} does not divide n_heads={self.n_heads}")
        if self.workspace_width % self.workspace_heads:
            raise ValueError(
                f"workspace_heads={self.workspace_heads} does not divide "
                f"workspace_width={self.workspace_width}"
            )
        return self


PRESETS = {
    "103M": PrismeConfig(),
    "459M": PrismeConfig(
        d_model=1536,
        n_layers=16,
        n_heads=24,
        n_kv_heads=6,
        d_ff=4096,
        workspace_width=512,
        workspace_heads=8,
        workspace_ff=1536,
    ),
    "1.18B": PrismeConfig(
        d_model=2048,
        n_layers=24,
        n_heads=32,
        n_kv_heads=8,
        d_ff=5632,
        workspace_width=768,
        workspace_heads=12,
        workspace_ff=2048,
    ),
}
