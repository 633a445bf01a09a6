"""The manual's examples run, and its links lead somewhere."""

import re

import pytest

from seqconform.conformance.core.plan import Plan
from seqconform.conformance.core.specs import Specs
from seqconform.conformance.running import known_failures
from tests.user import OUTPUT, ROOT, STATE, only

PAGES = [*ROOT.glob("*.md"), ROOT / "reports/README.md", *ROOT.glob("docs/**/*.md")]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def test_the_readmes_adapter_passes_until_its_read_is_moved(user):
    source = blocks("README.md", "python")[1]
    assert user.grade(source, "--profile=quick").status == 0
    read = "        reads.append(state @ q[:, :, t, :, None])\n"
    late = source.replace(read, "").replace("    return", f"{read}    return")
    ran = user.grade(late, "--profile=quick", *only(OUTPUT, STATE))
    assert ran.statuses(OUTPUT, STATE) == ["fail", "pass"]


def test_the_readmes_library_passes(user):
    ran = user.grade(blocks("README.md", "python")[0], "--profile=quick")
    assert (ran.status, "conforms: 14 of 14 pass" in ran.printed) == (0, True)


def test_the_guides_adapter_conforms_in_part(user):
    kernels, adapter = blocks("docs/guides/kernel.md", "python")[:2]
    user.write("my_kernels.py", kernels)
    ran = user.grade(adapter)
    assert ran.status == 0
    assert "conforms in part" in ran.printed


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
