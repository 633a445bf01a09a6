"""What the evidence commands keep, one line of JSON per implementation and seed."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from evidence.grading import Task, in_parallel
from seqconform.conformance.core.results import Dtype, Profile, Result
from seqconform.spec.clause import Frozen


class Record(Frozen):
    name: str
    operation: str = ""  # if only one was graded
    seed: int
    profile: Profile = "standard"
    dtype: Dtype = "float32"
    results: tuple[Result, ...]

    @property
    def seconds(self) -> float:
        return sum(each.seconds for each in self.results)


def kept(
    grade: Callable[[Task], Record],
    tasks: Mapping[tuple[str, int], Task],
    jobs: int,
    file: Path,
    resume: bool,
) -> Iterator[Record]:
    """The record of each task, by name and seed. Each is written as it comes, for `resume`."""
    earlier = read([file]) if resume and file.exists() else []
    done = {(each.name, each.seed): each for each in earlier}
    yield from (done[key] for key in tasks if key in done)
    if tasks:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("a" if resume else "w", encoding="utf-8") as lines:
            for record in in_parallel(grade, [tasks[x] for x in tasks if x not in done], jobs):
                print(record.model_dump_json(exclude_defaults=True), file=lines, flush=True)
                yield record


def read(files: Iterable[Path]) -> list[Record]:
    lines = (line for file in files for line in file.read_bytes().splitlines())
    return [Record.model_validate_json(line) for line in lines]
