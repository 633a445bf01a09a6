import pytest

from tests.user import ROOT, User


@pytest.fixture(scope="session")
def folder_with_evidence(tmp_path_factory):
    """The mutants and variants are not installed. The checkout itself would bring `spec` too."""
    folder = tmp_path_factory.mktemp("path")
    (folder / "evidence").symlink_to(ROOT / "evidence")
    return folder


@pytest.fixture
def user(tmp_path, monkeypatch, folder_with_evidence):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(folder_with_evidence))
    return User(tmp_path)
