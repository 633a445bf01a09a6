"""The files that are generated from the contracts: JSON Schemas and reference pages."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel

from seqconform.conformance.adapters.protocol import EXCHANGES, REFUSALS
from seqconform.conformance.core.results import Report
from seqconform.conformance.core.specs import Specs
from seqconform.conformance.report.glossary import TERMS
from seqconform.conformance.report.markdown import table
from seqconform.conformance.running.known_failures import KnownFailures
from seqconform.conformance.suites.suite import built_in_suite
from seqconform.conformance.vectors.casefile import CaseFile
from seqconform.conformance.vectors.manifest import Manifest
from seqconform.spec.architecture import Spec, architectures
from seqconform.spec.clause import BASES, DOCUMENTS_OWN, Clause, Reading
from seqconform.spec.operation import Operation
from tools import weights_page

_NOTICE = "Generated from `spec/` by `nox -s generate`."
_DIALECT = "https://json-schema.org/draft/2020-12/schema"


def _schemas() -> dict[str, str]:
    models: dict[str, type[BaseModel]] = {
        **{f"{name}-config": each.config for name, each in architectures().items() if each.config},
        "clause": Clause,
        "operation": Operation,
        "report": Report,
        "known-failures": KnownFailures,
        "case": CaseFile,
        "manifest": Manifest,
        **{f"protocol/{name}-request": each for name, (each, _) in EXCHANGES.items()},
        **{f"protocol/{name}-reply": each for name, (_, each) in EXCHANGES.items()},
        **{f"protocol/{name}": each for name, each in REFUSALS.items()},
    }
    return {
        f"spec/schemas/{name}.json": json.dumps(
            {"$schema": _DIALECT, **model.model_json_schema()}, indent=2, ensure_ascii=False
        )
        for name, model in models.items()
    }


def _row(*cells: str) -> list[str]:
    return [cell.replace("|", "\\|") for cell in cells]


def _clauses(architecture: Spec) -> Iterator[str]:
    checks = built_in_suite(architecture.name).checks
    for operations, clauses in itertools.groupby(architecture.clauses, lambda c: c.operations):
        rows = []
        for clause in clauses:
            marks = "" if clause.needs_weights else " ᵂ"
            marks += " ᶠ" if checks[clause.id].float32_only else ""
            rows.append(_row(f"`{clause.id}`{marks}", clause.basis, clause.text, clause.section))
        yield f"### With {' and '.join(f'`{name}`' for name in operations)}"
        yield table(("Clause", "Basis", "Requirement", "Section"), rows)


def _operations(architecture: Spec) -> Iterator[str]:
    for operation in architecture.operations:
        yield f"### {operation.name}"
        for signature in (operation, *operation.methods):
            optional = "  (optional)" if getattr(signature, "optional", False) else ""
            yield "\n".join(
                ["```text", signature.call_text + optional, "", *signature.manual(96), "```"]
            )


def _other_choices(reading: Reading) -> str:
    if reading.field:
        return f"The config's `{reading.field}`, in `SUPPORTS`"
    return " ".join(f'`"{name}"`: {text}' for name, text in reading.others.items())


def _readings(architecture: Spec) -> Iterator[str]:
    rows = [
        _row(f"`{each.id}`", each.point, each.choice, each.reason, _other_choices(each))
        for each in architecture.readings
    ]
    headers = ("Reading", "Open point", "Our choice", "Reason", "Other choices")
    yield from ("### Readings", table(headers, rows)) if rows else ["It leaves nothing open."]
    if rows := [_row(each.where, each.problem, each.ruling) for each in architecture.errata]:
        yield from ("### Errata", table(("Where", "Problem", "Ruling"), rows))


def _coverage(architecture: Spec) -> Iterator[str]:
    def cited(clause: str) -> str:
        basis = Specs().clauses[clause].basis
        name = f"`{clause.partition('.')[2]}`"
        return name if basis in DOCUMENTS_OWN else f"{name} ({basis})"

    statements = architecture.statements
    without = sum(not each.clauses for each in statements)
    yield f"{len(statements)} statements, of which {without} have no clause."
    rows = [
        _row(each.where, each.says, ", ".join(map(cited, each.clauses)) or f"None. {each.reason}")
        for each in statements
    ]
    yield table(("Where", "Statement", "Clauses"), rows)


_PAGES = {
    "coverage": (
        "Coverage of the documents",
        "Each checkable statement of each document, in our words, with the [clauses](clauses.md) "
        "that test it or the reason that none does. A model listed and counted them. A clause is "
        "`stated` or `derived` unless it is marked.",
        _coverage,
    ),
    "clauses": (
        "Clauses",
        "".join(f"- `{basis}`: {meaning}.\n" for basis, meaning in BASES.items())
        + "\nA composed clause's text gives our [readings](readings.md). "
        "ᵂ A model that cannot load our weights is graded on it too. "
        "ᶠ It is graded in float32 only.",
        _clauses,
    ),
    "operations": (
        "Operations",
        "These are the keys of an [adapter](declarations.md)'s `OPERATIONS`. "
        "Arguments are positional. B counts rows, H heads and T tokens; a lower-case size is a "
        "field of the config.",
        _operations,
    ),
    "readings": (
        "Readings and errata",
        "A reading is our choice where a document is silent. An adapter that chooses otherwise "
        "[declares that](../guides/model.md#other-readings), with a choice from the last column or "
        'with `"other"`. An erratum is our ruling where a document contradicts itself.',
        _readings,
    ),
    "weights": ("Configs and weights", weights_page.INTRODUCTION, weights_page.section),
}


def _glossary() -> str:
    notice = "Generated from `conformance/report/glossary.py` by `nox -s generate`."
    rows = [_row(term, meaning) for term, meaning in TERMS.items()]
    return "\n\n".join(["# Glossary", notice, table(("Term", "Meaning"), rows)])


def generated_files() -> dict[str, str]:
    """Each file's content, by its path in the repository."""
    files = _schemas() | {"docs/reference/glossary.md": _glossary()}
    for name, (title, introduction, section) in _PAGES.items():
        parts = [f"# {title}", _NOTICE, introduction]
        for architecture in architectures().values():
            has_no_document = not architecture.statements and name in ("coverage", "readings")
            if not has_no_document and (body := list(section(architecture))):
                parts += [f"## {architecture.title}", *body]
        files[f"docs/reference/{name}.md"] = "\n\n".join(parts)
    return {path: f"{text}\n" for path, text in files.items()}


if __name__ == "__main__":
    for path, text in generated_files().items():
        Path(path).write_text(text, encoding="utf-8")
