import collections
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def compiled_once(tmp_path_factory, monkeypatch):
    """Each check starts Python anew, which without cached bytecode takes seconds."""
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path_factory.getbasetemp() / "bytecode"))


@pytest.hookimpl(tryfirst=True)  # Before `-m` chooses.
def pytest_collection_modifyitems(items):
    """For the same reason, a long table runs only its first, middle and last case by default."""
    tables = collections.defaultdict(list)
    for item in items:
        if item.path.parent == Path(__file__).parent:
            tables[item.path, item.originalname].append(item)
    for cases in tables.values():
        for case in {*cases} - {cases[0], cases[len(cases) // 2], cases[-1]}:
            case.add_marker(pytest.mark.slow)
