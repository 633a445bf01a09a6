"""The format of manifest.json."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError

from seqconform.conformance.core.files import MIB, read_table, refusal
from seqconform.conformance.core.results import Declared, Dtype
from seqconform.spec.clause import Frozen

MANIFEST = "manifest.json"
_LARGEST = 64 * MIB

Error = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Limit(Frozen):
    """How far a result may be from the expected one. Both are 0 for integers."""

    largest: Error = Field(description="The most that any one value may be off.")
    rms: Error = Field(description="The most that the root mean square of the errors may be.")
    clause: str | None = Field(default=None, description="Its clause, if that is not the case's.")


class Call(Frozen):
    """What a call takes besides its tensors `inputs.NAME`, and the limits on its results."""

    operation: str
    precision: Dtype
    config: dict[str, Any] | None = Field(description="Every field, if the operation takes one.")
    arguments: dict[str, Any] = Field(description="Its other plain arguments, by name.")
    sizes: dict[str, int] = Field(description="The length of each named axis.")
    limits: dict[str, Limit] = Field(description="By the name of each result that is judged.")


class Vector(Call):
    """One case. Its file's metadata key `seqconform.vector` holds this too."""

    file: str = Field(pattern=r"^[\w][\w.-]*\.safetensors$")
    clause: str
    limits: dict[str, Limit] = Field(min_length=1)


class Manifest(Frozen):
    """A set of vectors of one operation."""

    format_version: Literal[1] = 1
    seed: int
    supports: Declared = Field(default={}, description="The sizes that the cases keep to.")
    readings: dict[str, str] = Field(default={}, description="The choices that they follow.")
    cases: tuple[Vector, ...] = Field(min_length=1)


def read_manifest(folder: Path) -> Manifest:
    file = folder / MANIFEST
    try:
        return Manifest.model_validate(read_table(file, _LARGEST))
    except ValidationError as error:
        raise refusal(file, error, Manifest, "manifest") from None
