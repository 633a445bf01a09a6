"""Verdicts, and each format that shows them."""

from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from seqconform.conformance.report import junit, markdown, pages, terminal
from seqconform.conformance.report.verdict import tally
from seqconform.conformance.report.wording import printable
from seqconform.spec.architecture import architectures
from tests.report.samples import MARKUP, report
from tests.user import OUTPUT, STATE

PRIZMA = [each.id for each in architectures()["prizma"].clauses if each.subject != "document"]
EVERYTHING = tuple(each.name for each in architectures()["prizma"].operations)
HOSTILE = report({OUTPUT: "fail", STATE: "known_failure"}, MARKUP, problems=(MARKUP,))


@pytest.mark.parametrize(
    ("statuses", "changes", "verdict", "status"),
    [
        (dict.fromkeys(PRIZMA, "pass"), {}, "conforms", 0),
        (dict.fromkeys(PRIZMA, "pass"), {"complete": False}, "incomplete", 1),
        ({OUTPUT: "pass"}, {}, "conforms with limits", 0),
        ({OUTPUT: "pass", STATE: "known_failure"}, {}, "has known failures", 0),
        ({OUTPUT: "pass", STATE: "error"}, {}, "fails", 1),
        ({}, {}, "nothing graded", 2),
    ],
)
def test_the_badge_gives_the_verdict_and_how_much_was_offered(statuses, changes, verdict, status):
    graded = report(statuses, operations=EVERYTHING, **changes)
    assert (tally(graded).verdict, graded.exit_status) == (verdict, status)
    shown = " ".join(ElementTree.fromstring(pages.render_badge(graded)).itertext())
    assert f"{verdict}:" in shown
    assert f"{list(statuses.values()).count('pass')} of {len(PRIZMA)} clauses" in shown


def test_a_failed_reading_leaves_the_documents_verdict_alone():
    graded = report({OUTPUT: "pass", "prizma.model.updates": "fail"}, operations=EVERYTHING)
    assert tally(graded, level="document").verdict == "conforms with limits"
    assert tally(graded).verdict == "fails"


def test_an_adapters_words_stay_text_in_markdown():
    page = MarkdownIt("commonmark").enable("table").parse(markdown.render(HOSTILE))
    inline = [child for token in page for child in token.children or ()]
    assert {child.type for child in inline} == {"text", "strong_open", "strong_close"}
    assert not [token for token in page if token.type == "html_block"]
    assert [child.content for child in inline].count(printable(MARKUP)) == 2  # the two Note cells
    assert [printable(MARKUP) in token.content for token in page if token.type == "fence"] == [1, 1]


def test_junit_counts_and_keeps_an_adapters_words():
    root = ElementTree.fromstring(junit.render(HOSTILE))
    assert (root.get("failures"), root.get("errors")) == ("1", "1")
    assert root.find(f".//testcase[@name='{OUTPUT}']/system-err").text == printable(MARKUP)
    assert root.find(".//script") is None


def test_an_adapters_words_stay_text_in_the_terminal(capsys):
    terminal.show(HOSTILE)
    printed = capsys.readouterr().out
    assert "[red] ]]> &amp; \\x1b[2J\\x00 \\u202e" in printed
    assert not {"\x1b", "\x00", "\u202e"} & set(printed)
