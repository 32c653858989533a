import pytest

from typedgrad.jit import record


@pytest.fixture
def tapes(monkeypatch):
    """The steps of each tape that is bound."""
    found, bind = [], record.bind
    monkeypatch.setattr(record, "bind", lambda steps: found.append(steps) or bind(steps))
    return found
