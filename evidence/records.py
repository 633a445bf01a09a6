"""What the evidence commands keep, one line of JSON per implementation and seed."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from seqconform.conformance.core.results import Dtype, Profile, Result
from seqconform.spec.clause import Frozen


class Record(Frozen):
    name: str
    seed: int
    profile: Profile = "standard"
    dtype: Dtype = "float32"
    results: tuple[Result, ...]

    @property
    def broken(self) -> list[Result]:
        return [result for result in self.results if result.broke]


def kept(records: Iterable[Record], file: Path) -> Iterator[Record]:
    """Pass the records on, writing each as it comes, so that a long run can be cut short."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("w", encoding="utf-8") as lines:
        for record in records:
            print(record.model_dump_json(exclude_defaults=True), file=lines, flush=True)
            yield record


def read(files: Iterable[Path]) -> list[Record]:
    lines = (line for file in files for line in file.read_bytes().splitlines())
    return [Record.model_validate_json(line) for line in lines]
