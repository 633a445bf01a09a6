"""Variants that settle a point which a document leaves open otherwise than `reference` does."""

import importlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from torch import Tensor

from evidence.catalog import Entry, Operations
from evidence.mutants.tools import changed
from seqconform.spec.clause import Reading
from seqconform.spec.operation import Operation

FLOAT32 = ("float32",)


@dataclass(frozen=True)
class Choice:
    """One answer to a reading, as subclasses of the reference's model or of classes in it."""

    reading: Reading
    name: str  # a key of the reading's `others`, a value of its `field`, or UNLISTED
    offered: Sequence[Operation]
    parts: Sequence[type] = ()
    text: str = ""  # by default, the reading's own words for it
    unused: Sequence[str] = ()  # globs of the tensors that are loaded, ignored and not trained
    replaced: Operations = field(default_factory=dict)  # those that do not follow from `parts`


def _assembled(base: type, parts: Sequence[type]) -> type:
    """`base` under all of its subclasses in `parts`, and likewise each class that it holds."""
    held = {
        name: _assembled(each, parts)
        for name, each in vars(base).items()
        if name.endswith("_type") and name != "config_type"
    }
    return type(base.__name__, (*(each for each in parts if issubclass(each, base)), base), held)


def _operations(spec: str, choices: Sequence[Choice]) -> Operations:
    adapter = importlib.import_module(f"seqconform.impls.reference.{spec}.adapter")
    base = adapter.OPERATIONS[f"{spec}.model"].__self__  # the class of `from_weights`
    unused = [glob for choice in choices for glob in choice.unused]

    def trainable(self: Any) -> dict[str, Tensor]:
        tensors = base.trainable(self).items()
        return {name: x for name, x in tensors if not any(fnmatchcase(name, g) for g in unused)}

    model = _assembled(base, [part for choice in choices for part in choice.parts])
    operations = adapter.operations(changed(model, trainable=trainable))
    for choice in choices:
        operations |= choice.replaced
    return {each.name: operations[each.name] for choice in choices for each in choice.offered}


def taking(name: str, description: str, choices: Sequence[Choice]) -> Entry:
    """The variant `<spec>_reads_<name>`, which makes all these choices and declares them."""
    spec = choices[0].reading.id.partition(".")[0]
    supports: dict[str, dict[str, list[str]]] = {}
    for choice in choices:
        if choice.reading.field:
            for operation in choice.offered:
                supports.setdefault(operation.name, {})[choice.reading.field] = [choice.name]
    return Entry(
        name=f"{spec}_reads_{name}".replace("-", "_"),
        description=description,
        breaks=(),
        build=lambda: _operations(spec, choices),
        FRAMEWORK="torch",
        dtypes=FLOAT32,
        READINGS={each.reading.id: each.name for each in choices if not each.reading.field},
        SUPPORTS=supports,
    )


def one_each(choices: Sequence[Choice]) -> list[Entry]:
    """For each choice, the variant `<spec>_reads_<reading>_<choice>`."""
    return [
        taking(
            f"{each.reading.id.partition('.')[2]}_{each.name}",
            each.text or f"{each.reading.point}. {each.reading.others[each.name]}",
            [each],
        )
        for each in choices
    ]


def all_at_once(choices: Sequence[Choice]) -> Entry:
    """The variant that takes the first of these choices on each reading that lists any."""
    first: dict[str, Choice] = {}
    for choice in choices:
        if choice.name in choice.reading.others:
            first.setdefault(choice.reading.id, choice)
    description = "Every reading that lists other choices is settled by one of them."
    return taking("everything_otherwise", description, [*first.values()])


def unchecked(config_type: Any, config: Mapping[str, Any], **fields: Any) -> Any:
    """A config that no validator has seen."""
    return config_type.model_construct(**{**dict(config), **fields})
