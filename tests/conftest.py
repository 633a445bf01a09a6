import pytest

from tests.user import ROOT, User


@pytest.fixture
def user(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))  # for the mutants and variants, in `evidence`
    return User(tmp_path)
