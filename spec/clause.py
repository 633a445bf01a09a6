"""Requirements, and the record of where a document is silent or wrong."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

Basis = Literal["stated", "derived", "composed", "reading", "protocol", "consistency"]
BASES: dict[Basis, str] = {
    "stated": "the document says it",
    "derived": "it follows from what the document says",
    "composed": "it is the document's equations, with a choice made wherever they are left open",
    "reading": "the document leaves it open, and this is our choice",
    "protocol": "it is a rule of our adapter protocol, and no word of the document",
    "consistency": "it holds a model to its own results, and to no document",
}
DOCUMENTS_OWN: tuple[Basis, ...] = ("stated", "derived")
ABOUT_THE_DOCUMENT: tuple[Basis, ...] = (*DOCUMENTS_OWN, "composed")
UNLISTED = "other"  # as an adapter's choice: none that the reading lists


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
    reason: str | None = Field(default=None, description="Why a reading or a rule was chosen.")
    reading: str | None = Field(
        default=None,
        description="The reading that it tests. A stated or derived clause allows any of that "
        "reading's listed choices.",
    )
    presumes: tuple[str, ...] = Field(
        default=(), description="While one of these fails, a failure of this one says nothing more."
    )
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
    def _our_choices_have_reasons(self) -> Self:
        if (self.basis in ABOUT_THE_DOCUMENT) == (self.reason is not None):
            raise ValueError(f"{self.id}: readings and rules of the protocol alone have reasons")
        return self


class Reading(Frozen):
    """A point that the document leaves open, and the choice made here."""

    id: str  # public, as are the names in `others`
    point: str
    choice: str
    reason: str
    others: dict[str, str] = {}  # by name, the other choices that the equations can follow
    field: str | None = None  # the config field that holds the choice, if one does
    # The smallest operations whose results it can change. If none is named, it is any of them.
    operations: tuple[str, ...] = ()


class Erratum(Frozen):
    """A place where the document contradicts itself, and the ruling on it."""

    where: str
    problem: str
    ruling: str
