"""docs/guides/use-the-models.md works as written."""

import re
from pathlib import Path

GUIDE = Path(__file__).parents[2] / "docs/guides/use-the-models.md"


def test_the_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"^```python\n(.*?)^```", GUIDE.read_text("utf-8"), re.M | re.S)
    exec(compile("\n".join(examples), "the examples of docs/guides/use-the-models.md", "exec"), {})
    saved = {path.stem for path in tmp_path.glob("*.safetensors")}
    assert saved == {"counter", "prisme", "thretnet"}
