"""The survey as Markdown, and as one HTML page that runs no script."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import jinja2

from evidence.survey.table import KINDS, Cause, Cell, Table
from seqconform.conformance.report.markdown import escape, table
from seqconform.spec.lm.clauses import CLAUSES

INTRODUCTION = (
    "Every causal model type of each library was built small, with drawn weights, and graded as "
    "`seqconform grade LIBRARY --model TYPE` grades it: each way of using the model is held to its "
    "own uncached forward pass. A cell is red only if its standalone script, which uses "
    "the library alone, failed too. The causes are model-written, from the libraries' source. A "
    "fault without a link may or may not have been reported."
)
SUMMARY_HEADERS = (
    "Library",
    "Types graded",
    "With wrong numbers",
    "With a crash",
    "With neither",
    "Causes of wrong numbers",
    "Causes of crashes",
)
_SAMPLE_MODELS = 12


def summary(each: Table) -> list[str]:
    faulty = each.models_with("wrong", "crash", "follows", "unconfirmed", "undecided")
    return [
        each.settings,
        f"{len(each.rows)} of {len(each.rows) + len(each.ungraded)}",
        *(str(len(each.models_with(kind))) for kind in ("wrong", "crash")),
        str(len(each.rows) - len(faulty)),
        *(str(each.causes_of(kind)) for kind in ("wrong", "crash")),
    ]


def models_of(cells: Sequence[Cell]) -> str:
    names = sorted({cell.model for cell in cells})
    more = f" and {len(names) - _SAMPLE_MODELS} more" if len(names) > _SAMPLE_MODELS else ""
    return ", ".join(names[:_SAMPLE_MODELS]) + more


def properties_of(cells: Sequence[Cell]) -> str:
    """Those that fail of themselves, if any do."""
    own = [cell for cell in cells if cell.kind != "follows"] or cells
    return ", ".join(dict.fromkeys(cell.result.clause.removeprefix("lm.") for cell in own))


def render_html(tables: Sequence[Table]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.ChoiceLoader(
            [
                jinja2.FileSystemLoader(Path(__file__).parent),
                jinja2.PackageLoader("seqconform.conformance.report"),
            ]
        ),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    parts = itertools.groupby(CLAUSES, lambda clause: clause.section)
    return templates.get_template("index.html.jinja").render(
        tables=tables,
        sections=[(name, list(clauses)) for name, clauses in parts],
        kinds=KINDS,
        introduction=INTRODUCTION.split("`"),
        headers=SUMMARY_HEADERS,
        summary=summary,
        properties_of=properties_of,
    )


def render_markdown(tables: Sequence[Table]) -> str:
    parts = [
        "# Language models against themselves",
        f"{INTRODUCTION} `nox -s survey` writes this page, and [index.html](index.html), which has "
        "the scripts. [The guide](../../docs/guides/language-models.md) explains the method.",
        table(SUMMARY_HEADERS, map(summary, tables)),
        *(part for each in tables for part in _causes(each)),
        "## Models by property",
        table(("Sign", "Meaning"), KINDS.values()),
        table(
            ("Column", "Clause", "Property"),
            [(n, each.id, each.text) for n, each in enumerate(CLAUSES, 1)],
        ),
        *(part for each in tables for part in _models(each)),
    ]
    return "\n\n".join(parts) + "\n"


def _causes(each: Table) -> Iterator[str]:
    def described(cause: Cause) -> str:
        link = f" [Upstream]({cause.upstream})." if cause.upstream else ""
        return f"**{escape(cause.title)}.** {escape(cause.explanation)}{link}"

    yield f"## Causes in {each.library}"
    yield table(
        ("", "Cause", "Source", "Models", "Properties"),
        [
            (
                KINDS[cells[0].kind].sign,
                described(cause),
                escape(cause.source),
                escape(models_of(cells)),
                properties_of(cells),
            )
            for cause, cells in each.by_cause
        ],
    )
    if each.unexplained:
        yield "These cells are not settled:"
        yield table(
            ("Model", "Clause", "Outcome"),
            [
                (escape(x.model), x.result.clause, escape(x.result.message))
                for x in each.unexplained
            ],
        )


def _models(each: Table) -> Iterator[str]:
    yield f"### {each.library}"
    yield table(
        ("Model", *map(str, range(1, len(CLAUSES) + 1))),
        [(escape(name), *(KINDS[x.kind].sign for x in row)) for name, row in each.rows.items()],
    )
    if each.ungraded:
        rows = [(escape(model), escape(why)) for model, why in each.ungraded.items()]
        yield table(("Not graded", "Why"), rows)
