"""What a checkpoint chooses. The geometry is listed too, so that another one is refused."""

from typing import Literal, Self

from pydantic import ConfigDict, Field, ValidationInfo, field_validator, model_validator

from seqconform.spec.clause import Frozen
from seqconform.spec.thretnet import geometry
from seqconform.spec.thretnet.banks import BANKS

SecondEor = Literal["reasoning", "finalization"]
LiftNorm = Literal["rescaled", "at_init"]


class ThRetNetConfig(Frozen):
    """The configuration of a ThRetNet v1.3 language model."""

    model_config = ConfigDict(strict=True)

    vocab: int = Field(default=64, ge=2, description="Number of token ids, EOR included.")
    classes: int = Field(default=12, ge=geometry.MIN_CLASSES, description="Rows of a class table.")
    eor: int = Field(default=0, ge=0, description="The id of the token that ends a region.")
    second_eor: SecondEor = Field(
        default="reasoning", description="The region that the second EOR belongs to."
    )
    lift_norm: LiftNorm = Field(
        default="rescaled",
        description="Whether lifts preserve the norm at any delta, or only at zero delta.",
    )

    width: int = Field(default=geometry.WIDTH, description="Fixed: the residual width.")
    layers: int = Field(default=geometry.LAYERS, description="Fixed: the number of layers.")
    heads: int = Field(default=geometry.HEADS, description="Fixed: retention heads.")
    key_width: int = Field(default=geometry.KEY_WIDTH, description="Fixed: a head's keys.")
    value_width: int = Field(default=geometry.VALUE_WIDTH, description="Fixed: a head's values.")
    mlp_width: int = Field(default=geometry.MLP_WIDTH, description="Fixed: the MLP's width.")
    banks: int = Field(default=len(BANKS), description="Fixed: memory banks per layer.")

    @field_validator("width", "layers", "heads", "key_width", "value_width", "mlp_width", "banks")
    @classmethod
    def _geometry_is_fixed(cls, value: int, info: ValidationInfo) -> int:
        fixed = cls.model_fields[str(info.field_name)].default
        if value != fixed:
            raise ValueError(
                f"ThRetNet v1.3 has a fixed geometry: {info.field_name} is {fixed}, not {value}"
            )
        return value

    @model_validator(mode="after")
    def _eor_is_a_token(self) -> Self:
        if self.eor >= self.vocab:
            raise ValueError(f"eor={self.eor} is not a token id below vocab={self.vocab}")
        return self
