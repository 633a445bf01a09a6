"""What the survey keeps: a file for each model type, so that it can be resumed."""

from importlib.metadata import version
from pathlib import Path

from pydantic import Field

from seqconform.conformance.core.files import write_atomically
from seqconform.conformance.core.results import Dtype, Result
from seqconform.spec.clause import Frozen


class Confirmation(Frozen):
    """A run of a failure's standalone script."""

    shown: bool  # whether it failed in the way that the clause did
    output: str


class Surveyed(Frozen):
    library: str
    version: str
    model: str
    seed: int
    dtype: Dtype
    ungraded: str = ""  # why, if no small model of this type could be built
    results: tuple[Result, ...] = ()
    confirmations: dict[str, Confirmation] = Field(default_factory=dict)  # by clause
    cpu_seconds: float = 0.0

    def is_current(self, seed: int, dtype: Dtype) -> bool:
        return (self.version, self.seed, self.dtype) == (version(self.library), seed, dtype)

    def write(self, folder: Path) -> None:
        text = self.model_dump_json(exclude_defaults=True)
        write_atomically(folder / self.library / f"{self.model}.json", text)


def read(folder: Path, library: str) -> dict[str, Surveyed]:
    files = sorted((folder / library).glob("*.json"))
    records = (Surveyed.model_validate_json(file.read_bytes()) for file in files)
    return {record.model: record for record in records}
