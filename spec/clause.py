"""Requirements, and the record of where a document is silent or wrong."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

Basis = Literal["stated", "derived", "reading"]


class Frozen(BaseModel):
    """An immutable record that refuses fields it does not know."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class Clause(Frozen):
    """One requirement. Its id is public: it is never renamed or reused."""

    id: str = Field(pattern=r"^[a-z0-9]+(\.[a-z0-9]+(-[a-z0-9]+)*){2}$")
    text: str
    section: str = Field(description="The part of the document that it comes from.")
    basis: Basis
    operations: tuple[str, ...] = Field(
        min_length=1, description="It is graded when the adapter offers all of these."
    )
    reason: str | None = Field(default=None, description="Why a reading was chosen.")
    needs_weights: bool = Field(
        default=True, description="False if a model with weights of its own can be graded on it."
    )
    subject: Literal["implementation", "document"] = Field(
        default="implementation",
        description="A clause about the document checks its arithmetic and earns no score.",
    )

    @property
    def spec(self) -> str:
        return self.id.partition(".")[0]

    @model_validator(mode="after")
    def _readings_have_reasons(self) -> Self:
        if (self.basis == "reading") != (self.reason is not None):
            raise ValueError(f"{self.id}: a reading needs a reason, and only a reading has one")
        return self


class Reading(Frozen):
    """A point that the document leaves open, and the choice made here."""

    point: str
    choice: str
    reason: str


class Erratum(Frozen):
    """A place where the document contradicts itself, and the ruling on it."""

    where: str
    problem: str
    ruling: str
