"""`seqconform.models` is the one home of what the pages on the models show."""

import re
from pathlib import Path

from seqconform import models

ROOT = Path(__file__).parents[2]


def test_it_keeps_every_name_that_was_released():
    released = (ROOT / "tests/stored/models_api.txt").read_text().split()
    assert sorted(models.__all__) == sorted(released), "add new names; never remove one"
    assert [name for name in released if not hasattr(models, name)] == []


def test_it_has_each_name_that_the_manual_takes_from_it():
    pages = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
    manual = "".join(page.read_text("utf-8") for page in pages)
    taken = " ".join(re.findall(r"seqconform\.models(?:\.| import )(\w+(?:, \w+)*)", manual))
    shown = re.findall(r"\b(?:Compiled)?(?:Prizma|Prisme|ThRetNet)(?:LM|Config|State)\b", manual)
    names = {*re.findall(r"\w+", taken), *shown}
    assert "CheckpointError" in names
    assert names <= set(models.__all__)
