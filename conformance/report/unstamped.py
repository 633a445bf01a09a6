"""Recognises the files of releases before 0.2, which have no checksum, by their form."""

import re
from pathlib import Path

from seqconform.conformance.core.ownership import text_of

_CODE_BLOCK = re.compile(r"^(`{3,})text\n.*?\n\1$", re.MULTILINE | re.DOTALL)
_MARKDOWN_LINES = (
    r"\|.*\||## [\w-]+|### (FAIL|ERROR) \S+|The adapter's last output:|",
    r"(# Conformance of|Graded with seed|\*\*(Problem|Incomplete):\*\*|The same happens in) .*",
    r"(Start with \S+\.\S|It departs from the|A model that loads no|A clause on the document).*",
    r".* \(\w+; .*\)",  # a clause's sentence, with its basis and section
)
_JUNIT = (
    r"<\?xml version='1.0' encoding='utf-8'\?>\s<testsuites name=\"[^\"]*\" "
    r'tests="\d+" time="[\d.]+" failures="\d+" errors="\d+">.*</testsuites>'
)
_BADGE = r'<svg [^>]* height="20" role="img" aria-label="[^"]*: \d+ (pass,|of) .*</svg>'
_PAGE = r'<!doctype html>\s<html lang="en">.{,400}<title>seqconform: .*</dl>\s</body>\s</html>'


def has_our_form(file: Path) -> bool:
    text = text_of(file).replace("\r\n", "\n").strip()
    if file.suffix == ".md":
        lines = _CODE_BLOCK.sub("", text).split("\n")
        is_ours = re.compile("|".join(_MARKDOWN_LINES)).fullmatch
        return text.startswith("# Conformance of ") and all(map(is_ours, lines))
    form = {".xml": _JUNIT, ".svg": _BADGE}.get(file.suffix, _PAGE)
    return bool(re.fullmatch(form, text, re.DOTALL))
