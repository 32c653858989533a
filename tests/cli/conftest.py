import pytest


@pytest.fixture(autouse=True)
def compiled_once(tmp_path_factory, monkeypatch):
    """Each check starts Python anew, which without cached bytecode takes seconds."""
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path_factory.getbasetemp() / "bytecode"))
