"""Every option of the model, under the source's names and defaults."""

import warnings
from typing import Literal, Self

from pydantic import ConfigDict, Field, model_validator

from seqconform.spec.clause import Frozen

FeatureMap = Literal["none", "quad2", "quad2_lowrank", "rand_linear"]
SurpriseMode = Literal["norm", "random", "constant"]

RMS_EPSILON = 1e-5
L2_EPSILON = 1e-6
ROPE_BASE = 10_000.0
INIT_STD = 0.02
FEATURE_SEED = 1234
DEFAULT_FEATURE_RANK = 14


class IneffectiveOptionWarning(UserWarning):
    """An option is set that the rest of the config switches off."""


class PrizmaConfig(Frozen):
    """The configuration of a Prizma-Seq language model."""

    model_config = ConfigDict(strict=True)

    vocab: int = Field(default=64, ge=1, description="Number of token ids.")
    d_model: int = Field(default=64, ge=2, description="Width of the residual stream.")
    n_layers: int = Field(default=2, ge=1, le=1024, description="Number of blocks.")
    n_heads: int = Field(default=2, ge=1, description="Heads per block, each of even width.")
    chunk: int = Field(default=64, ge=1, description="Tokens per chunk; it changes no result.")
    window: int = Field(default=16, ge=1, description="Tokens a query attends to, itself included.")
    d_ff: int | None = Field(
        default=None, ge=1, description="MLP width; by default 8/3 of d_model, to a multiple of 8."
    )
    max_len: int = Field(default=1024, ge=1, description="Rows of the learned position table.")
    rope: bool = Field(default=False, description="Rotate queries and keys by their position.")
    beta_cap: float = Field(
        default=0.99, ge=0, allow_inf_nan=False, description="Top of the write and erase gates."
    )
    gated: bool = Field(default=False, description="Decay the memory by a gate in [0.5, 1].")
    learned_pos: bool = Field(default=False, description="Add a learned position embedding.")
    short_conv: int = Field(default=4, ge=0, description="Convolution taps; 0 for no convolution.")
    precision_gate: Literal["input", "uniform", "random"] = Field(
        default="input", description="The write gate: from the token, one per head, or noise."
    )
    write_mode: Literal["delta", "additive"] = Field(
        default="delta", description="Erase before writing, or only add."
    )
    use_workspace: bool = Field(default=True, description="Include the memory's read.")
    use_window: bool = Field(default=True, description="Include window attention.")
    route_readout: bool = Field(
        default=True, description="If false, both branches use the learned query q_fixed."
    )
    feat_map: FeatureMap = Field(
        default="none", description="Widens the memory's keys and queries."
    )
    feat_n2: int = Field(default=96, ge=0, description="Features added by quad2 and rand_linear.")
    feat_rank: int = Field(default=0, ge=0, description="Rank of quad2_lowrank; 0 means 14.")
    out_gate: bool = Field(default=False, description="Gate the merged heads.")
    state_norm: bool = Field(default=False, description="RMS-normalise each head's memory read.")
    banded_window: bool = Field(
        default=False, description="Compute the window in bands; it changes no result."
    )
    decoupled_gate: bool = Field(default=False, description="Give erasing a gate of its own.")
    n_delta: int = Field(default=1, ge=1, le=64, description="Writes per token (DeltaProduct).")
    surprise_gate: bool = Field(default=False, description="Scale each write by its surprise.")
    surprise_mode: SurpriseMode = Field(default="norm", description="How surprise is measured.")

    @property
    def d_h(self) -> int:
        """Width of one head."""
        return self.d_model // self.n_heads

    @property
    def mlp_width(self) -> int:
        return self.d_ff if self.d_ff is not None else 8 * round(self.d_model / 3)

    @property
    def feature_rank(self) -> int:
        return self.feat_rank or DEFAULT_FEATURE_RANK

    @property
    def d_phi(self) -> int:
        """Width of a key after the feature map."""
        if self.feat_map == "quad2_lowrank":
            return self.d_h + self.feature_rank * (self.feature_rank + 1) // 2
        return self.d_h if self.feat_map == "none" else self.d_h + self.feat_n2

    @property
    def key_width(self) -> int:
        """K of the memory [V, K]. DeltaProduct bypasses the feature map."""
        return self.d_phi if self.n_delta == 1 else self.d_h

    @model_validator(mode="after")
    def _heads_fit(self) -> Self:
        if self.d_model % self.n_heads:
            raise ValueError(f"n_heads={self.n_heads} does not divide d_model={self.d_model}")
        if self.d_h % 2:
            raise ValueError(f"d_model / n_heads must be even, but is {self.d_h}")
        return self

    @model_validator(mode="after")
    def _warn_of_ineffective_options(self) -> Self:
        chosen = {
            "feat_map": self.feat_map != "none",
            "decoupled_gate": self.decoupled_gate,
            "surprise_gate": self.surprise_gate,
        }
        ignored = [name for name, is_set in chosen.items() if is_set]
        if self.n_delta > 1 and ignored:
            warnings.warn(
                f"with n_delta={self.n_delta} these options have no effect: {', '.join(ignored)}",
                IneffectiveOptionWarning,
                stacklevel=3,
            )
        return self
