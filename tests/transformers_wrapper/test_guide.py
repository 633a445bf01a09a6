"""docs/guides/transformers.md works as written."""

from tests.test_docs import blocks


def test_its_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = blocks("docs/guides/transformers.md", "python")
    assert len(examples) == 4
    exec(compile("\n".join(examples), "the examples of docs/guides/transformers.md", "exec"), {})
