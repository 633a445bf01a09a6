"""The manual's examples run, and its links lead somewhere."""

import re
import shlex

import pytest

from seqconform.conformance.core.plan import Plan
from seqconform.conformance.core.specs import Specs
from seqconform.conformance.running import known_failures
from tests.user import ROOT

FLOAT = r"\d+\.\d+(?:e-\d+)?"
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
PAGES += [ROOT / "reports/README.md", *ROOT.glob("reports/lm/*.md")]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def prints_as_shown(user, transcript, *more):
    """Run a `console` block's command, and return its status. `…` stands for any text."""
    command, *shown = transcript.splitlines()
    ran = user.run(*shlex.split(command.removeprefix("$ seqconform ")), *more)
    rest = ran.printed
    for part in (part.strip() for line in shown for part in line.split("…")):
        # A float's last digits depend on the CPU.
        found = re.search(FLOAT.join(map(re.escape, re.split(FLOAT, part))), rest)
        assert found, f"{part!r} is not in:\n{rest}"
        rest = rest[found.end() :]
    return ran.status


def test_the_tutorial_prints_what_it_shows(user):
    right, refusal = blocks("docs/tutorial.md", "python")
    passes, fails, replay, inconclusive, declared = blocks("docs/tutorial.md", "console")
    read, start = "        reads.append(state @ q[:, :, t, :, None])\n", "    reads = []\n"
    late = right.replace(read, "").replace("    return", f"{read}    return")
    limited = right.replace(start, refusal + start)
    declaration = inconclusive.splitlines()[-1].strip()
    for source, transcript, status in [
        (right, passes, 0),
        (late, fails, 1),
        (right, replay, 0),
        (limited, inconclusive, 1),
        (limited + declaration, declared, 0),
    ]:
        user.write("my_scan.py", source)
        assert prints_as_shown(user, transcript) == status


def test_the_readmes_bug_is_found(user):
    (transcript,) = blocks("README.md", "console")
    assert prints_as_shown(user, transcript, "--clause=lm.cache.split") == 1


def test_the_guides_library_passes(user):
    ran = user.grade(blocks("docs/guides/kernel.md", "python")[0], "--profile=quick")
    assert (ran.status, "gdn.scan conforms with limits: " in ran.printed) == (0, True)


def test_the_known_failures_example_is_valid(user):
    known = known_failures.load(user.write("known.toml", blocks("docs/guides/ci.md", "toml")[0]))
    assert (len(known.failures), len(known.errors)) == (1, 1)
    plan = Plan(target="", known_failures=known.failures, known_errors=known.errors)
    assert not known_failures.stale_entries(Specs(), plan, [])


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
