import pytest


@pytest.fixture(autouse=True)
def bytecode(monkeypatch):
    """Where this is set, each of a search's many processes would compile the node's code again."""
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
